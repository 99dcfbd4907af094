// Agents, with their drafts and releases.

import { all, call } from "../api.js";
import { h, route } from "../dom.js";
import { oneLine, shortId, words } from "../format.js";
import { t } from "../i18n.js";
import { differenceTable } from "../parts/differences.js";
import { loading } from "../parts/panel.js";
import { changesTable, settingsTable } from "../parts/settings.js";
import { badge, card, code, empty, enumBadge, heading, link, pager, rowLink, table, time } from "../parts/widgets.js";

const list = (kind, drafts, signal) => all("ResourceService/ListResources", "resources", { kind: `RESOURCE_KIND_${kind}`, drafts }, signal);

/** A runtime that has no releases gives users what is applied. */
const noReleases = (fallback) => (error) => (error.code === "unimplemented" ? fallback : Promise.reject(error));

export async function agents({ signal }) {
  const [applied, drafts, releases] = await Promise.all([
    list("AGENT", false, signal),
    list("AGENT", true, signal),
    all("ReleaseService/ListReleases", "releases", {}, signal).catch(noReleases([])),
  ]);
  const find = (resources, name) => resources.find((it) => it.name === name);
  const rows = [...new Set([...applied, ...drafts].map(({ name }) => name))].sort().map((name) => {
    const own = (state) => releases.find((it) => it.agent === name && it.state === `RELEASE_STATE_${state}`);
    return { name, resource: find(applied, name), draft: find(drafts, name), live: own("LIVE"), share: own("CANDIDATE") };
  });
  const usersGet = ({ resource, live }) => (live ? t`v${live.agentVersion}, as release ${live.number}` : resource ? `v${resource.version}` : t`Nothing yet`);
  return h("div.page",
    heading(t`Agents`, t`Change them with ${code("reins apply -f FILE")}, and release them with ${code("reins release AGENT")}.`),
    card(null, rows.length === 0 ? empty(t`There is no agent yet`, t`Describe one in a file, and run ${code("reins apply -f FILE")}.`) : table([
      [t`Agent`, ({ name }) => rowLink(["agents", name], name)],
      [t`Description`, ({ resource, draft }) => oneLine((resource ?? draft).agent.description), "wide"],
      [t`Users get`, usersGet],
      [t`Share`, ({ share }) => share && badge(t`v${share.agentVersion} for ${share.percent}%`, "busy")],
      [t`Draft`, ({ draft }) => draft && badge(`v${draft.version}`, "warn")],
    ], rows)),
    loading(otherDrafts, signal));
}

/** The drafts of models, tools and MCP servers, which a release takes along. */
async function otherDrafts(signal) {
  const kinds = { MODEL: "Model", TOOL: "Tool", MCP_SERVER: "McpServer" };
  const drafts = (await Promise.all(Object.keys(kinds).map(async (kind) => (await list(kind, true, signal)).map((it) => ({ ...it, kind: kinds[kind] }))))).flat();
  return drafts.length > 0 && card(t`Other drafts`, table([
    [t`Kind`, (it) => it.kind],
    [t`Name`, (it) => (it.tool ? link(["tools", it.name], it.name) : it.name), "wide"],
    [t`Draft`, (it) => `v${it.version}`],
    [t`Created`, (it) => time(it.createTime), "number"],
  ], drafts));
}

export async function agent({ id: name, path, query, signal }) {
  const get = async (version) => (await call("ResourceService/GetResource", { kind: "RESOURCE_KIND_AGENT", name, version }, signal)).resource;
  const [current, drafts, { releases, nextPageToken, liveVersion, candidate }] = await Promise.all([
    get(0),
    list("AGENT", true, signal),
    call("ReleaseService/ListReleases", { agent: name, pageToken: query.page }, signal).catch(noReleases({ releases: [] })),
  ]);
  const live = liveVersion > 0 && liveVersion !== current.version ? await get(liveVersion) : (liveVersion > 0 || !current.draft) && current;
  const draft = drafts.find((it) => it.name === name);
  const go = (section, label) => h("a.button", { href: route([section], { agent: name }) }, label);
  return h("div.page",
    heading(name, current.agent.description, go("chat", t`Chat`), go("runs", t`Runs`), go("quality", t`Quality`), go("experiments", t`Experiments`)),
    candidate > 0 && loading((stop) => shareCard(name, candidate, stop), signal),
    draft && card([h("h2", t`Draft v${draft.version}`), time(draft.createTime)], changesTable(current.draft ? null : current.agent, draft.agent)),
    live && card([h("h2", t`What users get: v${live.version}`), time(live.createTime)], settingsTable(live.agent)),
    card(t`Releases`, releases.length > 0 ? releaseTable(releases) : h("p.content.faint", t`None. Users get what is applied.`)),
    pager(path, query, nextPageToken));
}

async function shareCard(agent, release, signal) {
  const { baselineRuns, candidateRuns, differences } = await call("EvaluationService/CompareShare", { agent, release }, signal);
  return card([h("h2", t`Release ${release} against the other users`), h("span.faint", t`${candidateRuns} run{s} against ${baselineRuns}`)],
    differences.length > 0 ? differenceTable(differences) : h("p.content.faint", t`Both sides need runs before they can be compared.`));
}

function releaseTable(releases) {
  const pinned = ({ versions }) => h("details", h("summary", t`${versions.length} pinned version{s}`),
    h("ul", versions.map(({ kind, name, version }) => h("li", h("small", words(kind.replace("RESOURCE_KIND_", ""))), " ", name, ` v${version}`))));
  return table([
    [t`Release`, (it) => h("strong", it.number)],
    [t`State`, (it) => [enumBadge(it.state), it.state === "RELEASE_STATE_CANDIDATE" && ` ${it.percent}%`]],
    [t`Version`, (it) => `v${it.agentVersion}`],
    [t`Contents`, (it) => [pinned(it), it.rollbackReason && h("p.faint", it.rollbackReason)], "text"],
    [t`Gates`, (it) => it.experimentIds.map((id) => [link(["experiments", id], shortId(id)), " "])],
    [t`By`, (it) => it.user, "short"],
    [t`Created`, (it) => time(it.createTime), "number"],
  ], releases);
}
