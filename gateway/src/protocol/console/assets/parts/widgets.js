// The small pieces that pages are made of.

import { fill, h, route } from "../dom.js";
import { ago, dateTime, sentence, words } from "../format.js";
import { t } from "../i18n.js";

/** By the last word of a state, grade or conclusion. */
const TONES = {
  good: ["SUCCEEDED", "PASSED", "BETTER", "RECOVERED", "LIVE", "DELIVERED"],
  bad: ["FAILED", "WORSE", "FIRING", "MISSED"],
  warn: ["WAITING", "ERROR", "RETRYING", "PENDING", "SKIPPED"],
  busy: ["RUNNING", "CANDIDATE"],
};

export const toneOf = (name) => Object.keys(TONES).find((tone) => TONES[tone].includes(name.split("_").pop())) ?? "plain";

export const badge = (text, tone = "plain") => h("span.badge", { "data-tone": tone }, text);

export const enumBadge = (name) => badge(words(name), toneOf(name));

/** How a run stands. One that failed is named for its ending. */
export const runBadge = ({ state, ending }) => badge(words(state === "RUN_STATE_FAILED" ? ending : state), toneOf(state));

export const time = (when) => h("time", { datetime: when, title: dateTime(when) }, ago(when));

/** Brings every `time` on the page up to date. */
export function refreshTimes() {
  for (const element of document.querySelectorAll("time")) fill(element, ago(element.dateTime));
}

export const link = (path, text, query) => h("a", { href: route(path, query) }, text);

export const runLink = (id, text) => link(["runs", id], text);

export const agentName = (name, version) => h("span.agent", name, version > 0 && h("small", ` v${version}`));

export const code = (text) => h("code", text);

export const prose = (text) => h("p.prose", { dir: "auto" }, text);

export const heading = (title, about, ...tools) =>
  h("header.heading", h("div", h("h1", title), about && h("p", about)), h("div.row", tools));

/** `title` is text, the elements of a header, or null. */
export const card = (title, ...content) =>
  h("section.card", title && h("header", Array.isArray(title) ? title : h("h2", title)), content);

export const part = (title, ...content) => h("section.part", h("h3", title), content);

export const empty = (title, ...advice) => h("div.empty", h("h2", title), h("p", advice));

export const notice = (tone, ...content) => h("div.notice", { "data-tone": tone, role: tone === "bad" && "alert" }, content);

export const warnings = (texts = []) => texts.map((text) => notice("warn", explain({ message: text })));

export const stat = (label, value, about) => h("div.stat", h("span", label), h("strong", value), about && h("small", about));

/** Pairs of a label and a value. Those without a value are left out. */
export const facts = (pairs) =>
  h("dl.facts", pairs.filter(([, value]) => value).map(([label, value]) => h("div", h("dt", label), h("dd", value))));

/** What an error says, with what it quotes in backticks set as code. */
export const explain = ({ message }) => sentence(message).split("`").map((part, at) => (at % 2 ? code(part) : part));

export function failure(error, retry) {
  const title = { permission_denied: t`You do not have access to this`, not_found: t`Not found` }[error.code];
  return h("div.empty", { role: "alert" },
    h("h2", title ?? t`This could not be loaded`),
    h("p", explain(error)),
    !title && retry && h("button", { type: "button", onclick: () => retry() }, t`Try again`));
}

/** `options` are pairs of a value and its label. A value that is not among them is offered too. */
export function select(name, label, options, value) {
  const isKnown = !value || options.some(([own]) => own === value);
  const option = ([own, text]) => h("option", { value: own, selected: own === value }, text);
  return h("select", { name, "aria-label": label }, [...options, ...(isKnown ? [] : [[value, value]])].map(option));
}

export const searchField = (name, label, value) => h("input", { type: "search", name, value, placeholder: label, "aria-label": label });

export const dayField = (name, label, value) => h("label.row.faint", label, h("input", { type: "date", name, value, max: "9999-12-31" }));

export const checkbox = (name, label, checked) => h("label.row.tick", h("input", { type: "checkbox", name, checked }), label);

/**
 * `columns` are `[title, cell, className]`, where `cell` draws one item. A link of the class
 * `whole` makes its whole row clickable.
 */
export function table(columns, items) {
  const row = (item) => h("tr", columns.map(([, cell, kind]) => h("td", { class: kind }, cell(item))));
  return h("div.table", h("table",
    h("thead", h("tr", columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title)))),
    h("tbody", items.map(row))));
}

export const rowLink = (path, text) => h("a.whole", { href: route(path) }, text);

/** Links to the next page and back to the first. The browser's history holds those between. */
export function pager(path, query, nextPageToken) {
  return (query.page || nextPageToken) && h("nav.pager", { "aria-label": t`Pages` },
    query.page && h("a.button", { href: route(path, { ...query, page: "" }) }, t`First page`),
    nextPageToken && h("a.button", { href: route(path, { ...query, page: nextPageToken }) }, t`Next page`));
}
