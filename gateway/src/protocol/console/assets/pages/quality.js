// How an agent does on users' runs, by version and over time.

import { all, call } from "../api.js";
import { h } from "../dom.js";
import { METRICS, count, percent } from "../format.js";
import { t } from "../i18n.js";
import { alertText } from "../parts/alerts.js";
import { lineChart } from "../parts/chart.js";
import { filtered } from "../parts/panel.js";
import { card, code, empty, enumBadge, heading, link, runLink, select, table, time } from "../parts/widgets.js";
import { PERIODS, periodAround, since } from "../periods.js";

const MEASURES = ["completion_rate", "output_quality", "feedback", "mean_turns", "mean_tokens", "mean_cost", "mean_seconds"];
/** The seconds that one point stands for, by period. */
const INTERVALS = { "1h": 120, "24h": 3600, "168h": 6 * 3600, "720h": 24 * 3600, "8760h": 7 * 24 * 3600 };

export async function quality(page) {
  const { query, signal } = page;
  const [agents, preferred] = await Promise.all([all("RunService/ListAgents", "agents", {}, signal), query.agent || likeliestAgent(signal)]);
  const agent = preferred || agents[0]?.name;
  if (!agent) {
    return h("div.page", heading(t`Quality`), card(null, empty(t`There is no agent yet`, t`Apply an Agent and a Monitor with ${code("reins apply -f FILE")}.`)));
  }
  const metric = MEASURES.includes(query.metric) ? query.metric : MEASURES[0];
  const period = Object.hasOwn(INTERVALS, query.since) ? query.since : await likeliestPeriod(agent, signal);
  const names = agents.map(({ name }) => [name, name]);
  if (agents.every(({ name }) => name !== agent)) names.push([agent, t`${agent} (deleted)`]);
  const { form, results } = await filtered({ ...page, query: { agent, metric, since: period } }, [
    select("agent", t`Agent`, names, agent),
    select("metric", t`Metric`, MEASURES.map((name) => [name, METRICS[name].label]), metric),
    select("since", t`Period`, PERIODS, period),
  ], report);
  return h("div.page", heading(t`Quality`, t`How an agent does on users' runs`, form), results);
}

async function report({ agent, metric, since: period }, signal) {
  const [{ versions, periods }, { alerts }, { records }] = await Promise.all([
    call("EvaluationService/GetQuality", { agent, startTime: since(period), interval: `${INTERVALS[period]}s` }, signal),
    call("EvaluationService/ListQualityAlerts", { agent, pageSize: 20 }, signal),
    call("EvaluationService/ListRunRecords", { agent, grade: "GRADE_FAILED", pageSize: 5 }, signal),
  ]);
  const column = ({ label, field, format, runsOf }) =>
    [label, (row) => h("span", { title: runsOf && t`${runsOf(row)} scored run{s}` }, format(row[field])), "number"];
  return [
    chart(METRICS[metric], periods, period, alerts.filter((alert) => alert.metric === metric), signal),
    versions.length > 0 && card(t`By version`, table([
      [t`Version`, (row) => h("strong", `v${row.agentVersion}`)],
      [t`Runs`, (row) => count(row.runs), "number"],
      [t`Scored`, (row) => count(row.passed + row.failed), "number"],
      ...MEASURES.map((name) => column(METRICS[name])),
    ], versions)),
    alerts.length > 0 && card(t`Alerts`, table([
      [t`State`, (alert) => enumBadge(alert.state)],
      [t`Version`, (alert) => `v${alert.agentVersion}`],
      [t`What fell`, (alert) => [h("p", alertText(alert)), alert.webhookError && h("small", t`The webhook failed: ${alert.webhookError}`)], "text"],
      [t`Fired`, (alert) => link(["quality"], time(alert.createTime), { agent, metric: alert.metric, since: periodAround(alert.createTime) }), "number"],
    ], alerts)),
    records.length > 0 && card([h("h2", t`Latest failed checks`), link(["runs"], t`All runs`, { agent })], table([
      [t`Version`, (record) => `v${record.agentVersion}`],
      [t`Why`, (record) => record.scores.filter(({ grade }) => grade === "GRADE_FAILED").map(({ name, reason }) => h("p", code(name), " ", reason)), "text"],
      [t`Ended`, (record) => time(record.endTime), "number"],
      ["", (record) => runLink(record.runId, t`Trace`)],
    ], records)),
  ];
}

/** The agent that ran last, of those with a Monitor if there are any. */
async function likeliestAgent(signal) {
  const [{ runs }, { resources }] = await Promise.all([
    call("RunService/ListRuns", { origin: "ORIGIN_USER" }, signal),
    call("ResourceService/ListResources", { kind: "RESOURCE_KIND_MONITOR" }, signal),
  ]);
  const [recent, monitored] = [runs.map(({ agent }) => agent), resources.map(({ name }) => name)];
  return recent.find((agent) => monitored.includes(agent)) ?? monitored[0] ?? recent.find(Boolean);
}

/** A day, or an hour if that shows all of the day's runs, or as much more as it takes to show any. */
async function likeliestPeriod(agent, signal) {
  const [{ records: [latest] }, { versions }] = await Promise.all([
    call("EvaluationService/ListRunRecords", { agent, pageSize: 1 }, signal),
    call("EvaluationService/GetQuality", { agent, startTime: since("24h") }, signal),
  ]);
  if (versions.length === 0) return latest ? periodAround(latest.endTime) : "24h";
  return versions.every(({ startTime }) => new Date(startTime) >= since("1h")) ? "1h" : "24h";
}

function chart({ label, field, format, runsOf }, periods, period, alerts, signal) {
  const measured = periods.filter((row) => row[field] !== undefined);
  if (measured.length === 0) {
    return card(label, periods.length === 0
      ? empty(t`No runs in this period`, t`Choose a longer period or another agent.`)
      : empty(t`Nothing is scored yet`, t`Scores come from feedback, and from a ${code("kind: Monitor")} with the agent's name.`));
  }
  const about = (row) => (runsOf ? t`${runsOf(row)} scored of ${row.runs} run{s}` : t`${row.runs} run{s}`);
  const point = (row) => ({ time: Date.parse(row.startTime), value: row[field], about: about(row) });
  const series = [...Map.groupBy(measured, (row) => row.agentVersion)].map(([version, rows]) => ({ name: `v${version}`, points: rows.map(point) }));
  const marks = alerts.map((alert) => ({ time: Date.parse(alert.createTime), label: t`Alert` }));
  const options = { label, format, series, marks, start: since(period).getTime(), step: INTERVALS[period] * 1000, top: format === percent ? 1 : null };
  const { legend, plot } = lineChart(options, signal);
  return card([h("h2", label), legend], plot);
}
