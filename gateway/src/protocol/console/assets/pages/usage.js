// What the runs of a period have consumed, by agent, version, user, tool or label.

import { call } from "../api.js";
import { h } from "../dom.js";
import { amount, count, words } from "../format.js";
import { t } from "../i18n.js";
import { filtered } from "../parts/panel.js";
import { card, code, dayField, empty, heading, pager, searchField, select, stat, table } from "../parts/widgets.js";
import { dayOf, startOfDay } from "../periods.js";
import { ORIGINS } from "./runs.js";

const GROUPS = [["agent", t`By agent`], ["agent,version", t`By version`], ["user", t`By user`], ["tool", t`By tool`]];
const TITLES = { agent: t`Agent`, version: t`Version`, user: t`User`, tool: t`Tool` };

export async function usage(page) {
  const query = { by: "agent", from: dayOf(new Date()).replace(/\d+$/, "01"), ...page.query };
  const { form, results } = await filtered({ ...page, query }, [
    dayField("from", t`From`, query.from),
    dayField("to", t`To`, query.to),
    select("by", t`Groups`, GROUPS, query.by),
    searchField("label", t`Also by label`, query.label),
    select("origin", t`Origin`, ORIGINS, query.origin),
  ], report);
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return h("div.page", heading(t`Usage`, t`Runs that ended on these days in ${zone}. ${code("reins usage --csv")} gives them to a spreadsheet.`), form, results);
}

async function report(query, signal) {
  const groupBy = [...query.by.split(","), ...(query.label ? [`label:${query.label}`] : [])];
  const request = { startTime: startOfDay(query.from) ?? new Date(0), endTime: startOfDay(query.to, 1), groupBy, origin: query.origin, pageToken: query.page };
  const { rows, total, nextPageToken } = await call("RunService/ReportUsage", request, signal);
  if (rows.length === 0) return card(null, empty(t`No runs in this period`, t`Choose other days.`));
  const endings = (row) => Object.entries(row.endings).sort(([, a], [, b]) => b - a).map(([ending, runs]) => `${words(ending)} ${count(runs)}`).join(", ");
  const calls = [[t`Calls`, (row) => count(row.calls), "number"], [t`Failed`, (row) => count(row.failedCalls), "number"]];
  return [
    h("div.stats.card",
      stat(t`Runs`, count(total.runs)),
      stat(t`Tokens in`, count(total.usage?.inputTokens)),
      stat(t`Tokens out`, count(total.usage?.outputTokens)),
      stat(t`Cost`, amount(total.usage?.cost))),
    card(null, table([
      ...groupBy.map((group, at) => [TITLES[group] ?? group, (row) => row.keys[at] || "–", "short"]),
      [t`Runs`, (row) => count(row.runs), "number"],
      [t`Endings`, endings, "text"],
      ...(groupBy.includes("tool") ? calls : []),
      [t`Tokens in`, (row) => count(row.usage?.inputTokens), "number"],
      [t`Tokens out`, (row) => count(row.usage?.outputTokens), "number"],
      [t`Cost`, (row) => amount(row.usage?.cost), "number"],
    ], rows)),
    groupBy.includes("tool") && h("p.faint", t`A run counts under each tool that it called, so the rows add up to more than the total.`),
    pager(["usage"], query, nextPageToken),
  ];
}
