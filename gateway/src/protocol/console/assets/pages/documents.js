// Collections of documents, and a search that shows what an agent would find.

import { call } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { t } from "../i18n.js";
import { filtered, loading } from "../parts/panel.js";
import { passage } from "../parts/transcript.js";
import { card, code, empty, heading, notice, pager, rowLink, searchField, table, time, warnings } from "../parts/widgets.js";

const readers = ({ roles }) => (roles.length > 0 ? roles.join(", ") : t`Every user`);

export async function collections({ signal }) {
  const { collections } = await call("KnowledgeService/ListCollections", {}, signal);
  return h("div.page",
    heading(t`Documents`, t`The collections that agents answer from`),
    card(null, collections.length === 0 ? empty(t`No documents yet`, t`Add some with ${code("reins knowledge add NAME PATH")}.`) : table([
      [t`Collection`, (it) => rowLink(["documents", it.name], it.name), "wide"],
      [t`Readers`, readers, "short"],
      [t`Content`, (it) => (it.trusted ? t`Trusted` : t`Untrusted`)],
      [t`Documents`, (it) => count(it.documents), "number"],
      [t`Passages`, (it) => count(it.passages), "number"],
      [t`Changed`, (it) => time(it.updateTime), "number"],
    ], collections)));
}

export async function collection(page) {
  const { id: name, me, signal } = page;
  const controls = [searchField("q", t`Try a question`, page.query.q), h("button", t`Search`)];
  const { form, results } = await filtered(page, controls, async ({ q }, stop) => {
    if (!q) return h("p.content.faint", t`See which passages an agent would be given for a question.`);
    const found = await call("KnowledgeService/SearchKnowledge", { collection: name, query: q }, stop);
    const hits = found.passages.length > 0 ? found.passages.map((it, rank) => passage(it, rank < 3)) : empty(t`No passage matches`, t`Try other words.`);
    return h("div.content.panel", warnings(found.warnings), hits);
  });
  return h("div.page", heading(name, t`A collection of documents`), card([h("h2", t`Trial search`), form], results), me.is("admin") && loading((stop) => contents(page, stop), signal));
}

async function contents({ id: name, path, query }, signal) {
  const [about, { documents, nextPageToken }] = await Promise.all([
    call("KnowledgeService/GetCollection", { name }, signal),
    call("KnowledgeService/ListDocuments", { collection: name, pageToken: query.page }, signal),
  ]);
  return [
    about.unembeddedPassages > 0 && notice("warn", t`${about.unembeddedPassages} passage{s} can so far be found only by words, and not by meaning.`),
    warnings(about.warnings),
    card([h("h2", t`Documents`), h("span.faint", t`Readers`, ": ", readers(about.collection))], documents.length === 0 ? h("p.content.faint", t`No documents yet`) : table([
      [t`Name`, (it) => h("bdi", it.name), "half"],
      [t`Taken from`, (it) => h("span.faint", it.origin), "half"],
      [t`Passages`, (it) => count(it.passages), "number"],
      [t`Changed`, (it) => time(it.updateTime), "number"],
    ], documents)),
    pager(path, query, nextPageToken),
  ];
}
