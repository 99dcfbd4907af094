// The health of the mesh, runs by ending, cost and firing alerts.

import { call, sleep } from "../api.js";
import { fill, h, route } from "../dom.js";
import { compact, cost, count, percent, plural, sentence, words } from "../format.js";
import { agentName, alertText, badge, card, empty, failure, filters, heading, select, stat, time, toneOf } from "../parts/widgets.js";
import { PERIODS, runTable, since } from "./runs.js";

const REFRESH = 15_000;

export async function overview({ query, me, signal }) {
  const period = query.since ?? "24h";
  const isAdmin = me.is("admin");
  const summarize = () => call("RunService/SummarizeRuns", { startTime: since(period) }, signal);
  const firing = () => call("EvaluationService/ListQualityAlerts", { state: "ALERT_STATE_FIRING" }, signal);
  const latest = () => call("RunService/ListRuns", { pageSize: 6, origin: "ORIGIN_USER" }, signal);
  const health = () => call("StatusService/GetStatus", {}, signal);

  // Each panel fails by itself, since this is the page that one opens when a service is down.
  const panels = [];
  const panel = (load, draw) => {
    const element = h("div.panel");
    const refresh = async () => {
      const content = await load().then(draw, (error) => card(null, failure(error, refresh)));
      if (!element.contains(document.activeElement) || element.querySelector("[role=alert]")) fill(element, content);
    };
    panels.push(refresh);
    return element;
  };
  const page = h("div.page",
    heading("Overview", `Tenant ${me.tenant}`, isAdmin && filters([], select("since", "Period", PERIODS, period))),
    h("div.overview",
      h("div.panel",
        isAdmin && panel(summarize, ({ counts }) => [totals(counts), endings(counts, period)]),
        (isAdmin || me.is("user")) && panel(latest, latestRuns)),
      h("div.panel", isAdmin && panel(firing, alerts), panel(health, services))));

  const refreshAll = () => Promise.all(panels.map((refresh) => refresh()));
  await Promise.race([refreshAll(), sleep(500, signal)]);
  (async () => {
    for (;;) await sleep(REFRESH, signal).then(refreshAll);
  })();
  return page;
}

const sum = (counts, field) => counts.reduce((total, count) => total + count[field], 0);

function totals(counts) {
  const runs = (...states) => sum(counts.filter(({ state }) => states.includes(words(state))), "runs");
  const total = sum(counts, "runs");
  return h("div.stats.card",
    stat("Runs", count(total), `${count(runs("Running", "Queued"))} running, ${count(runs("Waiting"))} waiting`),
    stat("Answered", percent(runs("Succeeded") / runs("Succeeded", "Failed", "Cancelled")), `${count(runs("Failed"))} failed`),
    stat("Tokens", compact(sum(counts, "tokens")), total > 0 && `${compact(sum(counts, "tokens") / total)} per run`),
    stat("Cost", cost(sum(counts, "cost")), total > 0 && `${cost(sum(counts, "cost") / total)} per run`));
}

function endings(counts, period) {
  const most = Math.max(...counts.map(({ runs }) => runs));
  const row = ({ state, ending, runs, cost: spent }) =>
    h("a", { href: route(["runs"], { state, since: period }), "data-tone": toneOf(state) },
      h("span", words(ending === "ENDING_UNSPECIFIED" ? state : ending)),
      h("span.meter", h("i", { style: { width: `${(100 * runs) / most}%` } })),
      h("span.number", plural(runs, "run")),
      h("span.number.faint", `cost ${cost(spent)}`));
  return card("Runs by ending", counts.length > 0
    ? h("div.endings", counts.toSorted((a, b) => b.runs - a.runs).map(row))
    : empty("No runs in this period", "Try an agent in the ", h("a", { href: "#/chat" }, "chat"), ", or choose a longer period."));
}

function latestRuns({ runs }) {
  return runs.length > 0 && card([h("h2", "Latest runs"), h("a", { href: "#/runs" }, "All runs")], runTable(runs, { brief: true }));
}

function alerts({ alerts }) {
  const item = (alert) => h("li",
    h("div.spread", h("a", { href: route(["quality"], { agent: alert.agent, metric: alert.metric }) }, agentName(alert.agent, alert.agentVersion)), time(alert.createTime)),
    h("p", alertText(alert)));
  return card([h("h2", "Firing alerts"), alerts.length > 0 && badge(count(alerts.length), "bad")], alerts.length > 0
    ? h("ul.list", alerts.map(item))
    : h("p.content.faint", "None. An agent's Monitor raises one when its quality falls."));
}

function services({ ready, services }) {
  const item = (service) => h("li",
    h("div.spread", service.name, h("span.health", { "data-tone": service.ready ? "good" : "bad" }, service.ready ? "Ready" : "Not ready")),
    service.detail && h("p.faint", sentence(service.detail)));
  return card([h("h2", "Mesh"), ready ? badge("Healthy", "good") : badge("Degraded", "bad")], h("ul.list", services.map(item)));
}
