// The health of the mesh, runs by ending, cost and firing alerts.

import { call, sleep } from "../api.js";
import { h, route } from "../dom.js";
import { amount, compact, count, percent, sentence, words } from "../format.js";
import { t } from "../i18n.js";
import { alertLink, alertText } from "../parts/alerts.js";
import { panel } from "../parts/panel.js";
import { badge, card, empty, heading, link, select, stat, time, toneOf } from "../parts/widgets.js";
import { PERIODS, since } from "../periods.js";
import { runTable } from "./runs.js";

const REFRESH = 15_000;

export async function overview({ query, me, signal }) {
  const isAdmin = me.is("admin");
  const period = select("since", t`Period`, PERIODS, query.since ?? "24h");

  // Each panel fails by itself, since this is the page that one opens when a service is down.
  const panels = [];
  const add = (method, request, draw) => {
    panels.push(panel((stop) => call(method, request(), stop).then(draw), signal));
    return panels.at(-1).element;
  };
  const page = h("div.page",
    heading(t`Overview`, t`Tenant ${me.tenant}`, isAdmin && period),
    h("div.overview",
      h("div.panel",
        isAdmin && add("RunService/SummarizeRuns", () => ({ startTime: since(period.value) }), ({ counts }) => [totals(counts), endings(counts, period.value)]),
        me.mayRead(me.user) && add("RunService/ListRuns", () => ({ pageSize: 6, origin: "ORIGIN_USER" }), latestRuns)),
      h("div.panel",
        isAdmin && add("EvaluationService/ListQualityAlerts", () => ({ state: "ALERT_STATE_FIRING" }), alerts),
        add("StatusService/GetStatus", () => ({}), services))));

  const refreshAll = () => Promise.all(panels.map(({ element, refresh }) => element.querySelector("a:focus") || refresh()));
  period.addEventListener("change", () => {
    history.pushState(null, "", route([], { since: period.value }));
    refreshAll();
  });
  await Promise.race([refreshAll(), sleep(500, signal)]);
  (async () => {
    for (;;) await sleep(REFRESH, signal).then(refreshAll);
  })();
  return page;
}

const sum = (counts, field) => counts.reduce((total, count) => total + count[field], 0);

function totals(counts) {
  const runs = (...states) => sum(counts.filter(({ state }) => states.includes(state.replace("RUN_STATE_", ""))), "runs");
  const total = sum(counts, "runs");
  return h("div.stats.card",
    stat(t`Runs`, count(total), t`${runs("RUNNING", "QUEUED")} running, ${runs("WAITING")} waiting`),
    stat(t`Answered`, percent(runs("SUCCEEDED") / runs("SUCCEEDED", "FAILED", "CANCELLED")), t`${runs("FAILED")} failed`),
    stat(t`Tokens`, compact(sum(counts, "tokens")), total > 0 && t`${compact(sum(counts, "tokens") / total)} per run`),
    stat(t`Cost`, amount(sum(counts, "cost")), total > 0 && t`${amount(sum(counts, "cost") / total)} per run`));
}

function endings(counts, period) {
  const most = Math.max(...counts.map(({ runs }) => runs));
  const row = ({ state, ending, runs, cost }) => {
    const which = ending === "ENDING_UNSPECIFIED" ? { state } : { ending };
    return h("a", { href: route(["runs"], { ...which, origin: "ORIGIN_USER", since: period }), "data-tone": toneOf(state) },
      h("span", words(which.ending ?? state)),
      h("span.meter", h("i", { style: { width: `${(100 * runs) / most}%` } })),
      h("span.number", t`${runs} run{s}`),
      h("span.number.faint", t`cost ${amount(cost)}`));
  };
  return card(t`Runs by ending`, counts.length > 0
    ? h("div.endings", counts.toSorted((a, b) => b.runs - a.runs).map(row))
    : empty(t`No runs in this period`, t`Try an agent in the ${link(["chat"], t`chat`)}, or choose a longer period.`));
}

function latestRuns({ runs }) {
  return runs.length > 0 && card([h("h2", t`Latest runs`), link(["runs"], t`All runs`)], runTable(runs, { brief: true }));
}

function alerts({ alerts, nextPageToken }) {
  const item = (alert) => h("li", h("div.spread", alertLink(alert), time(alert.createTime)), h("p", alertText(alert)));
  return card([h("h2", t`Firing alerts`), alerts.length > 0 && badge(`${count(alerts.length)}${nextPageToken && "+"}`, "bad")], alerts.length > 0
    ? h("ul.list", alerts.map(item))
    : h("p.content.faint", t`None. An agent's Monitor raises one when its quality falls.`));
}

function services({ ready, services }) {
  const item = (service) => h("li",
    h("div.spread", service.name, h("span.health", { "data-tone": service.ready ? "good" : "bad" }, service.ready ? t`Ready` : t`Not ready`)),
    service.detail && h("p.faint", sentence(service.detail)));
  return card([h("h2", t`Mesh`), ready ? badge(t`Healthy`, "good") : badge(t`Degraded`, "bad")], h("ul.list", services.map(item)));
}
