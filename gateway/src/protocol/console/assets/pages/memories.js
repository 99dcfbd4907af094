// Long-term memories: a user's own, or those that the tenant shares.

import { call } from "../api.js";
import { h } from "../dom.js";
import { t } from "../i18n.js";
import { filtered } from "../parts/panel.js";
import { badge, card, checkbox, code, empty, heading, pager, prose, runLink, searchField, select, table, time, warnings } from "../parts/widgets.js";

const SEARCH_HITS = 20;

export async function memories(page) {
  const { query, me } = page;
  const { form, results } = await filtered(page, [
    searchField("q", t`Search`, query.q),
    me.is("delegate") && searchField("user", t`Another user`, query.user),
    select("shared", t`Whose`, [["", t`The user's own`], ["yes", t`Shared by the tenant`]], query.shared),
    checkbox("corrected", t`Also those that were corrected`, Boolean(query.corrected)),
  ], list);
  return h("div.page", heading(t`Memories`, t`What agents recall. A search ranks the user's own and the shared ones together.`), form, results);
}

async function list(query, signal) {
  const { q, user, shared, corrected, page: pageToken } = query;
  const onBehalfOf = user ? { user } : undefined;
  const found = await (q
    ? call("LongTermMemoryService/SearchMemories", { query: q, limit: SEARCH_HITS, onBehalfOf }, signal)
    : call("LongTermMemoryService/ListMemories", { shared: Boolean(shared), showSuperseded: Boolean(corrected), pageToken, onBehalfOf }, signal));
  const marks = (it) => [
    it.shared && badge(t`Shared`),
    it.untrusted && badge(t`Untrusted`, "warn"),
    it.supersededBy && badge(t`Corrected since`),
    q && !it.relevant && badge(t`Weak match`),
  ];
  const none = q ? empty(t`No memory matches`, t`Try other words.`) : empty(t`No memories yet`, t`An agent can store them, or you can with ${code("reins memory add TEXT")}.`);
  return [
    warnings(found.warnings),
    card(null, found.memories.length === 0 ? none : table([
      [t`Memory`, (it) => [prose(it.speaker ? `${it.speaker}: ${it.text}` : it.text), h("div.row", marks(it))], "text"],
      [t`Source`, (it) => (it.runId ? runLink(it.runId, it.source) : it.source), "short"],
      [t`Expires`, (it) => it.expireTime && time(it.expireTime), "number"],
      [t`Created`, (it) => time(it.createTime), "number"],
    ], found.memories)),
    pager(["memories"], query, found.nextPageToken),
  ];
}
