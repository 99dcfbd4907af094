// The catalogue of tools, with the search that models use.

import { call } from "../api.js";
import { h } from "../dom.js";
import { oneLine, words } from "../format.js";
import { t } from "../i18n.js";
import { exact } from "../parts/exact.js";
import { filtered } from "../parts/panel.js";
import { changesTable, settingsTable } from "../parts/settings.js";
import { badge, card, code, empty, facts, heading, pager, part, prose, rowLink, searchField, table, warnings } from "../parts/widgets.js";

const SEARCH_HITS = 20;
const SOURCES = { TOOL_SOURCE_HTTP: "HTTP", TOOL_SOURCE_MCP: "MCP" };

const effect = (tool) => badge(words(tool.effect), tool.effect === "EFFECT_READ" ? "plain" : "warn");
const source = (tool) => SOURCES[tool.source] ?? words(tool.source);

export async function tools(page) {
  const { form, results } = await filtered(page, searchField("q", t`Search by task`, page.query.q), (query, signal) => (query.q ? search : list)(query, signal));
  return h("div.page", heading(t`Tools`, page.me.is("admin") ? t`Every tool of the tenant` : t`The tools that agents may use for you`, form), results);
}

const NAMED = [
  [t`Tool`, (it) => rowLink(["tools", it.name], code(it.name))],
  [t`Description`, (it) => oneLine(it.description), "wide"],
];

async function list(query, signal) {
  const page = await call("ToolService/ListTools", { pageToken: query.page }, signal);
  const columns = [...NAMED, [t`Effect`, effect], [t`Approval`, (it) => words(it.approval)], [t`Performed by`, source]];
  return [
    warnings(page.warnings),
    card(null, page.tools.length > 0 ? table(columns, page.tools) : empty(t`No tools yet`, t`Describe one in a file, and run ${code("reins apply -f FILE")}.`)),
    pager(["tools"], query, page.nextPageToken),
  ];
}

async function search({ q }, signal) {
  const found = await call("ToolService/SearchTools", { query: q, limit: SEARCH_HITS }, signal);
  return [warnings(found.warnings), card(null, found.hits.length > 0 ? table(NAMED, found.hits) : empty(t`No tool matches`, t`Try other words.`))];
}

export async function tool({ id: name, me, signal }) {
  const kind = "RESOURCE_KIND_TOOL";
  const [listed, resource, drafts] = await Promise.all([
    call("ToolService/ListTools", { patterns: [name] }, signal),
    // The tools of MCP servers and of executors are no resources.
    me.is("admin") && call("ResourceService/GetResource", { kind, name }, signal).then((it) => it.resource, (error) => (error.code === "not_found" ? null : Promise.reject(error))),
    me.is("admin") && call("ResourceService/ListResources", { kind, drafts: true, pageSize: 1000 }, signal),
  ]);
  const info = listed.tools.find((it) => it.name === name);
  const draft = drafts.resources?.find((it) => it.name === name);
  if (!info && !resource) return h("div.page", warnings(listed.warnings), empty(t`Not found`, t`There is no such tool, or it is not yours to use.`));
  return h("div.page",
    heading(name, null, info && effect(info)),
    info && card(t`What a model is offered`, h("div.content.panel",
      prose(info.description),
      facts([[t`Name`, code(info.offeredName)], [t`Approval`, words(info.approval)], [t`Performed by`, source(info)], [t`Pool`, info.pool]]),
      part(t`Parameters`, exact(info.parameters)))),
    draft && card(t`Draft v${draft.version}`, changesTable(resource.draft ? null : resource.tool, draft.tool)),
    resource && !resource.draft && card(t`Applied: v${resource.version}`, settingsTable(resource.tool)));
}
