// Runs, with filters and paging.

import { call } from "../api.js";
import { h, route } from "../dom.js";
import { compact, cost, duration, oneLine, tokens, words } from "../format.js";
import { agentName, card, empty, filters, heading, pager, runBadge, select, table, time } from "../parts/widgets.js";

export const PERIODS = [["1h", "Last hour"], ["24h", "Last 24 hours"], ["168h", "Last 7 days"], ["720h", "Last 30 days"]];
const STATES = ["QUEUED", "RUNNING", "WAITING", "SUCCEEDED", "FAILED", "CANCELLED"].map((name) => [`RUN_STATE_${name}`, words(name)]);
const ORIGINS = [["ORIGIN_USER", "From users"], ["ORIGIN_EXPERIMENT", "From experiments"], ["ORIGIN_JUDGE", "From judges"]];

/** When a period began. */
export const since = (period) => new Date(Date.now() - parseFloat(period) * 3_600_000);

export async function runs({ query, me, signal }) {
  const { agent, state, user, origin, conversation } = query;
  const startTime = query.since && since(query.since);
  const request = { agent, state, user, origin, startTime, conversationId: conversation, pageToken: query.page };
  const page = await call("RunService/ListRuns", request, signal);

  const field = (name, label) => h("input", { type: "search", name, value: query[name], placeholder: label, "aria-label": label });
  const isFiltered = Object.keys(query).length > 0;
  return h("div.page",
    heading("Runs", me.is("admin") ? "Every run of the tenant, newest first" : "Your runs, newest first"),
    filters(["runs"],
      field("agent", "Agent"),
      me.is("admin") && field("user", "User"),
      field("conversation", "Conversation"),
      select("state", "State", [["", "Any state"], ...STATES], state),
      select("origin", "Origin", [["", "Any origin"], ...ORIGINS], origin),
      select("since", "Period", [["", "Any time"], ...PERIODS], query.since),
      isFiltered && h("a", { href: "#/runs" }, "Clear")),
    card(null, page.runs.length > 0 ? runTable(page.runs) : isFiltered
      ? empty("No run matches", "Names must match exactly. ", h("a", { href: "#/runs" }, "Clear the filters"), " to see every run.")
      : empty("No runs yet", "Start one in the ", h("a", { href: "#/chat" }, "chat"), ", or with ", h("code", "reins run AGENT \"Hello\""), ".")),
    pager(["runs"], query, page.nextPageToken));
}

export function runTable(runs, { brief = false } = {}) {
  const spending = [
    ["User", (run) => run.user, "short"],
    ["Steps", (run) => run.turns, "number"],
    ["Tokens", (run) => compact(tokens(run.usage)), "number"],
    ["Cost", (run) => cost(run.usage?.cost), "number"],
  ];
  return table([
    ["State", runBadge],
    ["Input", (run) => h("a.whole", { href: route(["runs", run.id]) }, h("bdi", oneLine(run.input) || run.id)), "wide"],
    ["Agent", (run) => agentName(run.agent || run.tool, run.agentVersion), "short"],
    ...(brief ? [] : spending),
    ["Time", (run) => duration(Date.parse(run.endTime) - Date.parse(run.createTime)), "number"],
    ["Started", (run) => time(run.createTime), "number"],
  ], runs);
}
