// The list of experiments, and one experiment with its trials.

import { call } from "../api.js";
import { fill, h, route } from "../dom.js";
import { amount, compact, count, duration, millis, oneLine, percent, shortId } from "../format.js";
import { t } from "../i18n.js";
import { filtered } from "../parts/panel.js";
import { agentName, badge, card, code, empty, enumBadge, heading, pager, rowLink, runLink, searchField, select, stat, table, time, warnings } from "../parts/widgets.js";

const GRADES = [["", t`Any grade`], ["GRADE_FAILED", t`Failed`], ["GRADE_ERROR", t`Error`], ["GRADE_PASSED", t`Passed`]];

/** The experiments that are ticked, by id. They stay so through filters and pages. */
const chosen = new Map();

export const experimentName = ({ id, spec }) => spec.label || t`Experiment ${shortId(id)}`;

export function experimentBadge({ state, passed }) {
  return enumBadge(state === "EXPERIMENT_STATE_FINISHED" ? `GRADE_${passed ? "PASSED" : "FAILED"}` : state);
}

const trialCount = ({ finishedTrials: done, totalTrials: total }) => (done < total ? t`${done} of ${total} trial{s}` : t`${total} trial{s}`);

/** What was tried on what, and how much of it. */
export function experimentAbout(experiment) {
  const { agent, agentVersion, model, dataset, datasetVersion } = experiment.spec;
  return [t`${agentName(agent, agentVersion)} with ${modelOf(experiment, model)} on ${agentName(dataset, datasetVersion)}`, t`, `, trialCount(experiment)];
}

/** An experiment that names no model has used that of its version of the agent. */
function modelOf({ spec }, named, agents = new Map()) {
  if (named) return code(named);
  const key = `${spec.agent} ${spec.agentVersion}`;
  if (!agents.has(key)) agents.set(key, call("ResourceService/GetResource", { kind: "RESOURCE_KIND_AGENT", name: spec.agent, version: spec.agentVersion }));
  const element = h("span", t`its own model`);
  // Without the agent, those words are still true.
  agents.get(key).then(({ resource }) => resource.agent.model && fill(element, code(resource.agent.model)), () => {});
  return element;
}

export async function experiments(page) {
  const compare = h("button.primary", { onclick: openComparison });
  const showCount = () => (fill(compare, chosen.size === 0 ? t`Compare` : t`Compare (${chosen.size} ticked)`).disabled = chosen.size !== 2);
  const tick = (experiment) => h("input", {
    type: "checkbox",
    checked: chosen.has(experiment.id),
    "aria-label": t`Compare ${experimentName(experiment)}`,
    onchange: () => {
      if (!chosen.delete(experiment.id)) chosen.set(experiment.id, experiment);
      showCount();
    },
  });
  showCount();
  const controls = [searchField("agent", t`Agent`, page.query.agent), searchField("dataset", t`Dataset`, page.query.dataset)];
  const { form, results } = await filtered(page, controls, async (query, signal) => {
    const { agent, dataset } = query;
    const { experiments, nextPageToken } = await call("EvaluationService/ListExperiments", { agent, dataset, pageToken: query.page }, signal);
    // One that is ticked stays in view, or it could not be unticked.
    const shown = [...[...chosen.values()].filter(({ id }) => experiments.every((it) => it.id !== id)), ...experiments];
    const none = empty(agent || dataset ? t`No experiment matches` : t`No experiments yet`, t`Run a dataset against an agent with ${code("reins eval run CASES --agent NAME")}.`);
    return [card(null, shown.length > 0 ? experimentTable(shown, tick) : none), pager(page.path, query, nextPageToken)];
  });
  return h("div.page", heading(t`Experiments`, t`Tick two to compare them case by case`, form, compare), results);
}

/** The pinned one is the baseline, or else the older one. Ids sort by creation time. */
function openComparison() {
  const [baseline, candidate] = [...chosen.values()].sort((a, b) => b.pinned - a.pinned || a.id.localeCompare(b.id)).map(({ id }) => id);
  chosen.clear();
  location.hash = route(["compare"], { baseline, candidate });
}

function experimentTable(experiments, tick) {
  const agents = new Map();
  return table([
    ["", tick],
    [t`Experiment`, (it) => [rowLink(["experiments", it.id], experimentName(it)), it.pinned && [" ", badge(t`Baseline`)]], "wide"],
    [t`Result`, experimentBadge],
    [t`Agent`, ({ spec }) => agentName(spec.agent, spec.agentVersion), "short"],
    [t`Model`, (it) => modelOf(it, it.spec.model, agents), "short"],
    [t`Dataset`, ({ spec }) => agentName(spec.dataset, spec.datasetVersion), "short"],
    [t`Trials`, (it) => (it.finishedTrials < it.totalTrials ? t`${it.finishedTrials} of ${it.totalTrials}` : count(it.totalTrials)), "number"],
    [t`Completion`, (it) => percent(it.metrics?.completionRate), "number"],
    [t`Cost per trial`, (it) => amount(it.metrics?.cost?.mean), "number"],
    [t`Start`, (it) => time(it.createTime), "number"],
  ], experiments);
}

export async function experiment(page) {
  const { id, signal } = page;
  const { experiment } = await call("EvaluationService/GetExperiment", { experimentId: id }, signal);
  const { form, results } = await filtered(page, select("grade", t`Grade`, GRADES, page.query.grade), async (query, stop) => {
    const { trials, nextPageToken } = await call("EvaluationService/ListTrials", { experimentId: id, grade: query.grade, pageToken: query.page }, stop);
    return [trials.length > 0 ? trialTable(trials) : empty(t`No trials`, query.grade ? t`None has that grade.` : t`None is scored yet.`), pager(page.path, query, nextPageToken)];
  });
  const { spec, metrics, gateResults } = experiment;
  const comparison = spec.baselineId && h("a.button", { href: route(["compare"], { baseline: spec.baselineId, candidate: id }) }, t`Compare with its baseline`);

  return h("div.page",
    heading(experimentName(experiment), experimentAbout(experiment), experimentBadge(experiment), comparison),
    warnings(experiment.warnings),
    metrics && h("div.stats.card",
      stat(t`Task completion`, percent(metrics.completionRate), t`${metrics.passed} passed, ${metrics.failed} failed, ${metrics.errors} error{s}`),
      stat(t`Tool accuracy`, percent(metrics.toolAccuracy), t`${metrics.forbidden} with a forbidden action`),
      stat(t`Output quality`, percent(metrics.outputQuality)),
      stat(t`Cost per trial`, amount(metrics.cost?.mean), t`${compact(metrics.tokens?.mean)} tokens`),
      stat(t`Median time`, duration(metrics.seconds?.p50 * 1000), `p95 ${duration(metrics.seconds?.p95 * 1000)}`)),
    gateResults.length > 0 && card(t`Gates`, table([
      [t`Result`, (gate) => enumBadge(gate.passed ? "GRADE_PASSED" : "GRADE_FAILED")],
      [t`Condition`, (gate) => code(gate.gate)],
      [t`Measured`, (gate) => gate.detail, "text"],
    ], gateResults)),
    card([h("h2", t`Trials`), form], results));
}

function trialTable(trials) {
  const finding = ({ scores, output }) => {
    const failed = scores.filter(({ grade }) => grade !== "GRADE_PASSED");
    return failed.length > 0 ? failed.map(({ name, reason }) => h("p", code(name), " ", reason)) : h("p.faint", oneLine(output));
  };
  const trace = ({ runIds, faultRunId }) => {
    const runId = faultRunId || runIds.at(-1);
    return runId && runLink(runId, runIds.length > 1 ? t`Trace of turn ${runIds.indexOf(runId) + 1} of ${runIds.length}` : t`Trace`);
  };
  return table([
    [t`Grade`, (trial) => enumBadge(trial.grade)],
    [t`Case`, (trial) => [h("p", { dir: "auto" }, oneLine(trial.input)), h("small", trial.caseId, trial.repeat > 1 && [t`, `, t`trial ${trial.repeat}`])], "half"],
    [t`Failed checks, or the answer`, finding, "half"],
    [t`Time`, (trial) => duration(millis(trial.duration)), "number"],
    ["", trace],
  ], trials);
}
