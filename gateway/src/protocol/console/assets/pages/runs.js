// Runs, with filters and paging.

import { call } from "../api.js";
import { h } from "../dom.js";
import { amount, compact, duration, oneLine, runningTime, tokens, words } from "../format.js";
import { t } from "../i18n.js";
import { hasEnded } from "../journal.js";
import { filtered } from "../parts/panel.js";
import { agentName, badge, card, code, dayField, empty, heading, link, pager, rowLink, runBadge, searchField, select, table, time } from "../parts/widgets.js";
import { PERIODS, since, startOfDay } from "../periods.js";

const options = (prefix, names) => names.split(" ").map((name) => [prefix + name, words(prefix + name)]);
const STATES = options("RUN_STATE_", "QUEUED RUNNING WAITING SUCCEEDED FAILED CANCELLED");
const ENDINGS = options("ENDING_", "ANSWERED CANCELLED TURN_LIMIT TIME_LIMIT TOKEN_LIMIT COST_LIMIT TENANT_BUDGET USER_BUDGET REPEATED_CALLS MODEL_ERROR " +
  "MODEL_REFUSED OUTPUT_LIMIT INVALID_OUTPUT CONTEXT_OVERFLOW CRASH_LOOP CALL_FAILED SERVICE_ERROR SIZE_LIMIT");
export const ORIGINS = [["ORIGIN_USER", t`From users`], ["ORIGIN_EXPERIMENT", t`From experiments`], ["ORIGIN_JUDGE", t`From judges`]];

export async function runs(page) {
  const { query, me } = page;
  const { form, results } = await filtered(page, [
    searchField("agent", t`Agent`, query.agent),
    me.is("admin") && searchField("user", t`User`, query.user),
    searchField("conversation", t`Conversation`, query.conversation),
    select("state", t`State`, [["", t`Any state`], ...STATES], query.state),
    select("ending", t`Ending`, [["", t`Any ending`], ...ENDINGS], query.ending),
    select("origin", t`Origin`, [["", t`Any origin`], ...ORIGINS], query.origin),
    select("since", t`Period`, [["", t`Any time`], ...PERIODS], query.since),
    dayField("from", t`From`, query.from),
    dayField("to", t`To`, query.to),
    link(["runs"], t`Clear`),
  ], list);
  return h("div.page", heading(t`Runs`, me.is("admin") ? t`Every run of the tenant, newest first` : t`Your runs, newest first`), form, results);
}

async function list(query, signal) {
  const { agent, state, ending, user, origin, conversation: conversationId, page: pageToken } = query;
  const starts = [query.since && since(query.since), startOfDay(query.from)].filter(Boolean);
  const [startTime, endTime] = [starts.sort((a, b) => b - a)[0], startOfDay(query.to, 1)];
  const request = { agent, includeChildren: true, state, ending, user, origin, conversationId, startTime, endTime, pageToken };
  const { runs, nextPageToken } = await call("RunService/ListRuns", request, signal);
  const none = Object.keys(query).length > 0
    ? empty(t`No run matches`, t`Names must match exactly.`, " ", link(["runs"], t`Clear the filters`))
    : empty(t`No runs yet`, t`Start one in the ${link(["chat"], t`chat`)}, or with ${code('reins run AGENT "Hello"')}.`);
  return [card(null, runs.length > 0 ? runTable(runs) : none), pager(["runs"], query, nextPageToken)];
}

export function runTable(runs, { brief = false } = {}) {
  const spending = [
    [t`User`, (run) => run.user, "short"],
    [t`Steps`, (run) => run.turns, "number"],
    [t`Tokens`, (run) => compact(tokens(run.usage)), "number"],
    [t`Cost`, (run) => amount(run.usage?.cost), "number"],
  ];
  return table([
    [t`State`, runBadge],
    [t`Input`, (run) => rowLink(["runs", run.id], h("bdi", oneLine(run.input) || run.id)), "wide"],
    [t`Agent`, (run) => [agentName(run.agent || run.tool, run.agentVersion), run.parentId && [" ", badge(t`Child`)]], "short"],
    ...(brief ? [] : spending),
    [t`Running time`, (run) => duration(hasEnded(run) ? runningTime(run) : NaN), "number"],
    [t`Start`, (run) => time(run.createTime), "number"],
  ], runs);
}
