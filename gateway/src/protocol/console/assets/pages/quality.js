// How an agent does on users' runs, by version and over time.

import { call } from "../api.js";
import { h, route } from "../dom.js";
import { METRICS, count, percent, plural } from "../format.js";
import { lineChart } from "../parts/chart.js";
import { alertText, card, empty, enumBadge, filters, heading, runLink, select, table, time } from "../parts/widgets.js";
import { listAgents } from "./chat.js";
import { PERIODS, since } from "./runs.js";

const MEASURES = ["completion_rate", "output_quality", "feedback", "mean_turns", "mean_tokens", "mean_cost", "mean_seconds"];
/** The seconds that one point stands for, by period. */
const INTERVALS = { "1h": 120, "24h": 3600, "168h": 6 * 3600, "720h": 24 * 3600 };

export async function quality({ query, signal }) {
  const [agents, preferred] = await Promise.all([listAgents(signal), query.agent || likeliestAgent(signal)]);
  const agent = preferred || agents[0]?.name;
  if (!agent) {
    return h("div.page", heading("Quality"), card(null, empty("There is no agent yet", "Apply an Agent and a Monitor with ", h("code", "reins apply -f FILE"), ".")));
  }
  const measure = MEASURES.includes(query.metric) ? query.metric : MEASURES[0];
  const [{ versions, periods, period }, { alerts }, { records }] = await Promise.all([
    readQuality(agent, query.since, signal),
    call("EvaluationService/ListQualityAlerts", { agent, pageSize: 10 }, signal),
    call("EvaluationService/ListRunRecords", { agent, grade: "GRADE_FAILED", pageSize: 5 }, signal),
  ]);

  return h("div.page",
    heading("Quality", "How an agent does on users' runs", filters(["quality"],
      select("agent", "Agent", agents.map(({ name }) => [name, name]), agent),
      select("metric", "Metric", MEASURES.map((name) => [name, METRICS[name].label]), measure),
      select("since", "Period", PERIODS, period))),
    chart(METRICS[measure], periods, period, alerts.filter(({ metric }) => metric === measure), signal),
    versions.length > 0 && card("By version", table([
      ["Version", (row) => h("strong", `v${row.agentVersion}`)],
      ["Runs", (row) => count(row.runs), "number"],
      ["Scored", (row) => count(row.passed + row.failed), "number"],
      ...MEASURES.map((name) => METRICS[name]).map(({ label, field, format }) => [label, (row) => format(row[field]), "number"]),
    ], versions)),
    alerts.length > 0 && card("Alerts", table([
      ["State", (alert) => enumBadge(alert.state)],
      ["Version", (alert) => `v${alert.agentVersion}`],
      ["What fell", (alert) => [h("p", alertText(alert)), alert.webhookError && h("small", `The webhook failed: ${alert.webhookError}`)], "text"],
      ["Fired", (alert) => time(alert.createTime), "number"],
    ], alerts)),
    records.length > 0 && card([h("h2", "Latest failed checks"), h("a", { href: route(["runs"], { agent }) }, "All runs")], table([
      ["Version", (record) => `v${record.agentVersion}`],
      ["Why", (record) => record.scores.filter(({ grade }) => grade === "GRADE_FAILED").map(({ name, reason }) => h("p", h("code", name), " ", reason)), "text"],
      ["Ended", (record) => time(record.endTime), "number"],
      ["", (record) => runLink(record.runId, "Trace")],
    ], records)));
}

/** The agent that ran last, of those with a Monitor if there are any. */
async function likeliestAgent(signal) {
  const [{ runs }, { resources }] = await Promise.all([
    call("RunService/ListRuns", { origin: "ORIGIN_USER" }, signal),
    call("ResourceService/ListResources", { kind: "RESOURCE_KIND_MONITOR" }, signal),
  ]);
  const [recent, monitored] = [runs.map(({ agent }) => agent), resources.map(({ name }) => name)];
  return recent.find((agent) => monitored.includes(agent)) ?? monitored[0] ?? recent[0];
}

/** Without a period, it is a day, or an hour if that shows all of the day's runs. */
async function readQuality(agent, chosen, signal) {
  const read = async (period) => {
    const request = { agent, startTime: since(period), interval: `${INTERVALS[period]}s` };
    return { period, ...await call("EvaluationService/GetQuality", request, signal) };
  };
  if (Object.hasOwn(INTERVALS, chosen)) return read(chosen);
  const [hour, day] = await Promise.all([read("1h"), read("24h")]);
  const runs = ({ versions }) => versions.reduce((sum, version) => sum + version.runs, 0);
  return runs(day) > 0 && runs(hour) >= runs(day) ? hour : day;
}

function chart({ label, field, format }, periods, period, alerts, signal) {
  const measured = periods.filter((row) => row[field] !== undefined);
  if (measured.length === 0) {
    return card(label, periods.length === 0
      ? empty("No runs in this period", "Choose a longer period or another agent.")
      : empty("Nothing is scored yet", "Scores come from feedback, and from a ", h("code", "kind: Monitor"), " with the agent's name."));
  }
  const point = (row) => ({ time: Date.parse(row.startTime), value: row[field], about: plural(row.runs, "run") });
  const series = [...Map.groupBy(measured, (row) => row.agentVersion)].map(([version, rows]) => ({ name: `v${version}`, points: rows.map(point) }));
  const marks = alerts.map((alert) => ({ time: Date.parse(alert.createTime), label: "Alert" }));
  const options = { label, format, series, marks, start: since(period).getTime(), step: INTERVALS[period] * 1000, top: format === percent ? 1 : null };
  const { legend, plot } = lineChart(options, signal);
  return card([h("h2", label), legend], plot);
}
