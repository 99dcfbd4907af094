// Two experiments side by side: each metric with its interval, then each case.

import { call } from "../api.js";
import { fill, h, route } from "../dom.js";
import { percent } from "../format.js";
import { t } from "../i18n.js";
import { action } from "../parts/action.js";
import { differenceTable } from "../parts/differences.js";
import { filtered } from "../parts/panel.js";
import { badge, card, empty, heading, link, pager, runLink, select, table, time, warnings } from "../parts/widgets.js";
import { experimentAbout, experimentBadge, experimentName } from "./experiments.js";

export async function compare(page) {
  const { query: { baseline, candidate }, signal } = page;
  const get = async (experimentId) => (await call("EvaluationService/GetExperiment", { experimentId }, signal)).experiment;
  const ask = (request, stop) => call("EvaluationService/CompareExperiments", { baselineId: baseline, candidateId: candidate, ...request }, stop);
  const controls = [
    Object.entries({ baseline, candidate }).map(([name, value]) => h("input", { type: "hidden", name, value })),
    select("cases", t`Cases`, [["", t`All cases`], ["changed", t`Changed cases`]], page.query.cases),
  ];
  const [{ comparison }, before, after, { form, results }] = await Promise.all([
    ask({ pageSize: 1 }, signal), get(baseline), get(candidate),
    filtered(page, controls, async (query, stop) => {
      const { cases, nextPageToken } = await ask({ includeUnchanged: query.cases !== "changed", pageToken: query.page }, stop);
      return [cases.length > 0 ? caseTable(cases) : empty(t`No cases to show`, t`None has changed.`), pager(page.path, query, nextPageToken)];
    }),
  ]);
  const { brokenCases, fixedCases, pairedCases, unpairedCases, erroredCases } = comparison;
  const about = [
    t`Of ${pairedCases} case{s} graded in both, the candidate broke ${brokenCases} and fixed ${fixedCases}.`,
    erroredCases > 0 && t`${erroredCases} can no longer be scored.`,
    unpairedCases > erroredCases && t`${unpairedCases - erroredCases} could not be paired.`,
  ];

  return h("div.page",
    heading(t`Comparison`, about.filter(Boolean).join(" "), h("a.button", { href: route(["compare"], { baseline: candidate, candidate: baseline }) }, t`Swap`)),
    warnings(comparison.warnings),
    h("div.sides", side(t`Baseline`, before), side(t`Candidate`, after)),
    comparison.differences.length > 0 && card(t`Metrics`, differenceTable(comparison.differences)),
    card([h("h2", t`Cases`), form], results));
}

function side(role, experiment) {
  return h("section.card.content", { "aria-label": role },
    h("div.spread", h("small", role, experiment.pinned && [" · ", t`pinned`]), experimentBadge(experiment)),
    h("h2", link(["experiments", experiment.id], experimentName(experiment))),
    h("p.faint", experimentAbout(experiment), t`, `, time(experiment.createTime)));
}

function change({ baseline, candidate }) {
  if (baseline.unscored) return badge(t`Unpaired`);
  if (candidate.unscored) return badge(t`Now an error`, "warn");
  const moved = candidate.completionRate - baseline.completionRate;
  return moved < 0 ? badge(t`Broken`, "bad") : moved > 0 ? badge(t`Fixed`, "good") : badge(t`Same`);
}

function caseTable(cases) {
  // Answers are read on request, since each is a call of its own.
  const answers = new Map(cases.flatMap(({ baseline, candidate }) => [baseline, candidate])
    .filter((result) => result.runId)
    .map((result) => [result, h("p.reply.prose", { dir: "auto" })]));
  const showAnswers = ({ baseline, candidate }) => Promise.all([baseline, candidate].filter((result) => answers.has(result)).map(async (result) => {
    const { run } = await call("RunService/GetRun", { runId: result.runId });
    fill(answers.get(result), run.output || h("span.faint", t`No answer`));
  }));
  const outcome = (result) => {
    const { completionRate: rate, failure, runId, unscored } = result;
    const verdict = unscored ? t`Error` : { 0: t`Failed`, 1: t`Passed` }[rate] ?? t`Passed ${percent(rate)}`;
    return [
      h("div.row", h("span.health", { "data-tone": unscored ? "warn" : rate === 1 ? "good" : "bad" }, verdict), runId && runLink(runId, t`Trace`)),
      answers.get(result),
      failure && h("small", failure),
    ];
  };
  return table([
    [t`Change`, change],
    [t`Case`, (pair) => [h("p", { dir: "auto" }, pair.input), h("small", pair.caseId)], "third"],
    [t`Baseline`, (pair) => outcome(pair.baseline), "third"],
    [t`Candidate`, (pair) => outcome(pair.candidate), "third"],
    ["", (pair) => action("button.small", t`Answers`, () => showAnswers(pair))],
  ], cases);
}
