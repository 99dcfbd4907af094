// Two experiments side by side: each metric with its interval, then each case.

import { call } from "../api.js";
import { fill, h, route } from "../dom.js";
import { METRICS, count, percent, plural, sentence, words } from "../format.js";
import { action, agentName, badge, card, empty, enumBadge, filters, heading, notice, pager, runLink, select, table, time, toneOf } from "../parts/widgets.js";
import { experimentBadge, experimentName } from "./experiments.js";

export async function compare({ query, signal }) {
  const { baseline, candidate } = query;
  const get = async (experimentId) => (await call("EvaluationService/GetExperiment", { experimentId }, signal)).experiment;
  const request = { baselineId: baseline, candidateId: candidate, includeUnchanged: query.cases !== "changed", pageToken: query.page };
  const [{ comparison, cases, nextPageToken }, before, after] = await Promise.all([
    call("EvaluationService/CompareExperiments", request, signal), get(baseline), get(candidate),
  ]);
  const { brokenCases, fixedCases, pairedCases, unpairedCases } = comparison;
  const about = `Of ${plural(pairedCases, "case")} in both, the candidate broke ${count(brokenCases)} and fixed ${count(fixedCases)}.`;
  const which = filters(["compare"],
    Object.entries({ baseline, candidate }).map(([name, value]) => h("input", { type: "hidden", name, value })),
    select("cases", "Cases", [["", "All cases"], ["changed", "Broken or fixed"]], query.cases));

  return h("div.page",
    heading("Comparison", [about, unpairedCases > 0 && ` ${count(unpairedCases)} more could not be paired.`],
      h("a.button", { href: route(["compare"], { baseline: candidate, candidate: baseline }) }, "Swap")),
    comparison.warnings.map((warning) => notice("warn", sentence(warning))),
    h("div.sides", side("Baseline", before), side("Candidate", after)),
    card("Metrics", differenceTable(comparison.differences)),
    card([h("h2", "Cases"), which], cases.length > 0 ? caseTable(cases) : empty("No cases to show", "None was broken or fixed.")),
    pager(["compare"], query, nextPageToken));
}

function side(role, experiment) {
  const { spec } = experiment;
  return h("div.card.content",
    h("div.spread", h("small", role), experimentBadge(experiment)),
    h("h2", h("a", { href: route(["experiments", experiment.id]) }, experimentName(experiment))),
    h("p.faint", agentName(spec.agent, spec.agentVersion), spec.model && ` with ${spec.model}`, " on ", agentName(spec.dataset, spec.datasetVersion), ", ", time(experiment.createTime)));
}

function differenceTable(differences) {
  const metric = ({ metric }) => METRICS[metric] ?? { label: words(metric), format: count };
  const signed = (row, value) => `${value > 0 ? "+" : value < 0 ? "−" : ""}${metric(row).format(Math.abs(value))}`;
  return table([
    ["Metric", (row) => metric(row).label],
    ["Baseline", (row) => metric(row).format(row.baseline), "number"],
    ["Candidate", (row) => metric(row).format(row.candidate), "number"],
    ["Change", (row) => h("strong", signed(row, row.candidate - row.baseline).replace("%", " pts")), "number"],
    ["", interval, "wide"],
    ["95% interval", (row) => row.low !== undefined && h("span.faint", `${signed(row, row.low)} to ${signed(row, row.high)}`.replaceAll("%", "")), "number"],
    ["Conclusion", (row) => enumBadge(row.conclusion)],
  ], differences);
}

/** The interval about a line at zero. One that crosses the line shows no difference. */
function interval({ low, high, baseline, candidate, conclusion }) {
  if (low === undefined) return null;
  const reach = Math.max(Math.abs(low), Math.abs(high), Math.abs(baseline) / 2) || 1;
  const at = (value) => 50 + (48 * value) / reach;
  return h("div.interval", { "data-tone": toneOf(conclusion), "aria-hidden": "true" },
    h("i", { style: { left: `${at(low)}%`, width: `${at(high) - at(low)}%` } }),
    h("b", { style: { left: `${at(candidate - baseline)}%` } }));
}

function caseTable(cases) {
  const change = ({ baseline, candidate }) => {
    const moved = candidate?.completionRate - baseline?.completionRate;
    return moved < 0 ? badge("Broken", "bad") : moved > 0 ? badge("Fixed", "good") : badge(moved === 0 ? "Same" : "Unpaired");
  };
  // Answers are read on request, since each is a call of its own.
  const answers = new Map(cases.flatMap(({ baseline, candidate }) => [baseline, candidate])
    .filter((result) => result?.runId)
    .map((result) => [result, h("p.reply.prose", { dir: "auto" })]));
  const showAnswers = ({ baseline, candidate }) => Promise.all([baseline, candidate].filter((result) => answers.has(result)).map(async (result) => {
    const { run } = await call("RunService/GetRun", { runId: result.runId });
    fill(answers.get(result), run.output || h("span.faint", "No answer"));
  }));
  const outcome = (result) => {
    if (!result) return h("span.faint", "Not tried");
    const { completionRate: rate, failure, runId } = result;
    const verdict = { 0: "Failed", 1: "Passed" }[rate] ?? `Passed ${percent(rate)}`;
    return [
      h("div.row", h("span.health", { "data-tone": rate === 1 ? "good" : "bad" }, verdict), runId && runLink(runId, "Trace")),
      answers.get(result),
      failure && h("small", failure),
    ];
  };
  return table([
    ["Change", change],
    ["Case", (pair) => [h("p", { dir: "auto" }, pair.input), h("small", pair.caseId)], "third"],
    ["Baseline", (pair) => outcome(pair.baseline), "third"],
    ["Candidate", (pair) => outcome(pair.candidate), "third"],
    ["", (pair) => action("button.small", "Answers", () => showAnswers(pair))],
  ], cases);
}
