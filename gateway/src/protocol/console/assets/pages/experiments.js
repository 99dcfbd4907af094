// The list of experiments, and one experiment with its trials.

import { call } from "../api.js";
import { h, route } from "../dom.js";
import { compact, cost, count, duration, millis, oneLine, percent, plural, sentence, shortId } from "../format.js";
import { agentName, badge, card, empty, enumBadge, filters, heading, notice, pager, runLink, select, stat, table, time } from "../parts/widgets.js";

const GRADES = [["", "Any grade"], ["GRADE_FAILED", "Failed"], ["GRADE_ERROR", "Error"], ["GRADE_PASSED", "Passed"]];

export const experimentName = ({ id, spec }) => spec.label || `Experiment ${shortId(id)}`;

export function experimentBadge({ state, passed, finishedTrials, totalTrials }) {
  if (state === "EXPERIMENT_STATE_RUNNING") return badge(`${count(finishedTrials)} of ${count(totalTrials)}`, "busy");
  return enumBadge(state === "EXPERIMENT_STATE_FINISHED" ? `GRADE_${passed ? "PASSED" : "FAILED"}` : state);
}

export async function experiments({ query, signal }) {
  const { agent, dataset } = query;
  const page = await call("EvaluationService/ListExperiments", { agent, dataset, pageToken: query.page }, signal);

  const chosen = new Set();
  const compare = h("button.primary", { disabled: true }, "Compare");
  compare.addEventListener("click", () => {
    // Ids sort by creation time, so the older one is the baseline.
    const [baseline, candidate] = [...chosen].sort();
    location.hash = route(["compare"], { baseline, candidate });
  });
  const checkbox = (experiment) => h("input", {
    type: "checkbox",
    "aria-label": `Compare ${experimentName(experiment)}`,
    onchange: () => {
      if (!chosen.delete(experiment.id)) chosen.add(experiment.id);
      compare.disabled = chosen.size !== 2;
    },
  });
  const field = (name, label) => h("input", { type: "search", name, value: query[name], placeholder: label, "aria-label": label });

  return h("div.page",
    heading("Experiments", "Tick two to compare them case by case", filters(["experiments"], field("agent", "Agent"), field("dataset", "Dataset")), compare),
    card(null, page.experiments.length === 0
      ? empty(agent || dataset ? "No experiment matches" : "No experiments yet", "Run a dataset against an agent with ", h("code", "reins eval run CASES --agent NAME"), ".")
      : table([
        ["", checkbox],
        ["Experiment", (it) => [h("a.whole", { href: route(["experiments", it.id]) }, experimentName(it)), it.pinned && [" ", badge("Baseline")]], "wide"],
        ["Gates", experimentBadge],
        ["Agent", ({ spec }) => agentName(spec.agent, spec.agentVersion), "short"],
        ["Dataset", ({ spec }) => agentName(spec.dataset, spec.datasetVersion), "short"],
        ["Trials", (it) => count(it.totalTrials), "number"],
        ["Completion", (it) => percent(it.metrics?.completionRate), "number"],
        ["Cost per trial", (it) => cost(it.metrics?.cost?.mean), "number"],
        ["Started", (it) => time(it.createTime), "number"],
      ], page.experiments)),
    pager(["experiments"], query, page.nextPageToken));
}

export async function experiment({ id, query, signal }) {
  const [{ experiment }, { trials, nextPageToken }] = await Promise.all([
    call("EvaluationService/GetExperiment", { experimentId: id }, signal),
    call("EvaluationService/ListTrials", { experimentId: id, grade: query.grade, pageToken: query.page }, signal),
  ]);
  const { spec, metrics, gateResults } = experiment;
  const about = [agentName(spec.agent, spec.agentVersion), " on ", agentName(spec.dataset, spec.datasetVersion), `, ${plural(experiment.totalTrials, "trial")}`];
  const comparison = spec.baselineId && h("a.button", { href: route(["compare"], { baseline: spec.baselineId, candidate: id }) }, "Compare with its baseline");

  return h("div.page",
    heading(experimentName(experiment), about, experimentBadge(experiment), comparison),
    experiment.warnings.map((warning) => notice("warn", sentence(warning))),
    metrics && h("div.stats.card",
      stat("Task completion", percent(metrics.completionRate), `${metrics.passed} passed, ${metrics.failed} failed, ${plural(metrics.errors, "error")}`),
      stat("Tool accuracy", percent(metrics.toolAccuracy), `${count(metrics.forbidden)} with a forbidden action`),
      stat("Output quality", percent(metrics.outputQuality)),
      stat("Cost per trial", cost(metrics.cost?.mean), `${compact(metrics.tokens?.mean)} tokens`),
      stat("Median time", duration(metrics.seconds?.p50 * 1000), `p95 ${duration(metrics.seconds?.p95 * 1000)}`)),
    gateResults.length > 0 && card("Gates", table([
      ["Result", (gate) => enumBadge(gate.passed ? "GRADE_PASSED" : "GRADE_FAILED")],
      ["Condition", (gate) => h("code", gate.gate)],
      ["Measured", (gate) => gate.detail, "text"],
    ], gateResults)),
    card([h("h2", "Trials"), filters(["experiments", id], select("grade", "Grade", GRADES, query.grade))],
      trials.length > 0 ? trialTable(trials) : empty("No trials", query.grade ? "None has that grade." : "None is scored yet.")),
    pager(["experiments", id], query, nextPageToken));
}

function trialTable(trials) {
  const finding = ({ scores, output }) => {
    const failed = scores.filter(({ grade }) => grade !== "GRADE_PASSED");
    return failed.length > 0 ? failed.map(({ name, reason }) => h("p", h("code", name), " ", reason)) : h("p.faint", oneLine(output));
  };
  return table([
    ["Grade", (trial) => enumBadge(trial.grade)],
    ["Case", (trial) => [h("p", { dir: "auto" }, oneLine(trial.input)), h("small", trial.caseId, trial.repeat > 1 && `, trial ${trial.repeat}`)], "half"],
    ["Failed checks, or the answer", finding, "half"],
    ["Time", (trial) => duration(millis(trial.duration)), "number"],
    ["", (trial) => trial.runIds.length > 0 && runLink(trial.runIds.at(-1), "Trace")],
  ], trials);
}
