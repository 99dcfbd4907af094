// The small pieces that pages are made of.

import { fill, h, route, svg } from "../dom.js";
import { METRICS, ago, dateTime, jsonPieces, plural, sentence, words } from "../format.js";

const ICONS = {
  overview: "M2.5 2.5h4.5v5h-4.5zM9.5 2.5h4v3h-4zM2.5 10h4.5v3.5h-4.5zM9.5 8h4v5.5h-4z",
  runs: "M2 3.5h6M5 8h8M9 12.5h5",
  chat: "M2.5 3h11v8h-6l-3 2.5v-2.5h-2z",
  inbox: "M2 9l2-6h8l2 6v4h-12zM2 9h3.5l1 1.5h3l1-1.5h3.5",
  experiments: "M5.5 2h5M6.5 2v4.5l-3.7 7h10.4l-3.7-7v-4.5M4.5 10.5h7",
  quality: "M2 2.5v11h12M4.5 10l3-3.5 2.5 2 3.5-4.5",
  theme: "M8 2a6 6 0 1 0 0 12a6 6 0 0 0 0-12v12M8 5h5M8 8h6M8 11h5",
  good: "M5 7.5l2.5-5.5q2 .3 1.5 2.5l-.3 1.8h4.8l-1.3 7.2h-7.2zM2.5 7.5v6",
  bad: "M5 8.5l2.5 5.5q2-.3 1.5-2.5l-.3-1.8h4.8l-1.3-7.2h-7.2zM2.5 8.5v-6",
  chevron: "M6 4l4 4-4 4",
};

/** By the last word of a state, grade or conclusion. */
const TONES = {
  good: ["SUCCEEDED", "ANSWERED", "PASSED", "BETTER", "RECOVERED"],
  bad: ["FAILED", "INVALID", "WORSE", "FIRING"],
  warn: ["WAITING", "DENIED", "UNKNOWN", "ERROR"],
  busy: ["RUNNING"],
};

/** Longer text is shown on request, so that one huge result cannot stall the page. */
const SHOWN_AT_ONCE = 20_000;

/** Characters that show as nothing, or that reorder their neighbours. */
const INVISIBLE = /((?![\n\t\r])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;

export const icon = (name) => svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));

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

/** What a quality alert is about, in the words and units of the chart. */
export function alertText({ metric, value, baseline, baselineVersion, summary }) {
  const { label, format } = METRICS[metric] ?? {};
  return label ? `${label} fell to ${format(value)}, from ${format(baseline)} in v${baselineVersion}.` : sentence(summary);
}

export const runLink = (id, text) => h("a", { href: route(["runs", id]) }, text);

export const agentName = (name, version) => h("span.agent", name, version > 0 && h("small", ` v${version}`));

export const heading = (title, about, ...tools) =>
  h("header.heading", h("div", h("h1", title), about && h("p", about)), h("div.row", tools));

/** `title` is text, the elements of a header, or null. */
export const card = (title, ...content) =>
  h("section.card", title && h("header", Array.isArray(title) ? title : h("h2", title)), content);

export const empty = (title, ...advice) => h("div.empty", h("h2", title), h("p", advice));

export const notice = (tone, ...content) => h("div.notice", { "data-tone": tone, role: tone === "bad" && "alert" }, content);

export const stat = (label, value, about) => h("div.stat", h("span", label), h("strong", value), about && h("small", about));

/** Pairs of a label and a value. Those without a value are left out. */
export const facts = (pairs) =>
  h("dl.facts", pairs.filter(([, value]) => value).map(([label, value]) => h("div", h("dt", label), h("dd", value))));

/** What an error says, with what it quotes in backticks set as code. */
export const explain = ({ message }) => sentence(message).split("`").map((part, at) => (at % 2 ? h("code", part) : part));

export function failure(error, retry) {
  const title = { permission_denied: "You do not have access to this", not_found: "Not found" }[error.code];
  return h("div.empty", { role: "alert" },
    h("h2", title ?? "This could not be loaded"),
    h("p", explain(error)),
    !title && retry && h("button", { onclick: retry }, "Try again"));
}

/** A button that is busy while `perform` runs, and shows its error beside itself. */
export function action(selector, label, perform) {
  const problem = h("span.problem", { role: "alert" });
  const button = h(selector, { type: "button" }, label);
  button.addEventListener("click", async ({ detail: clicks }) => {
    // The second half of a double click could land on the next call, which has just moved up.
    if (button.ariaDisabled || clicks > 1) return;
    button.ariaDisabled = "true";
    problem.remove();
    await perform().catch((error) => button.parentElement?.append(fill(problem, explain(error))));
    button.ariaDisabled = null;
  });
  return button;
}

/** `options` are pairs of a value and its label. */
export function select(name, label, options, value, onchange) {
  const option = ([own, text]) => h("option", { value: own, selected: own === value }, text);
  return h("select", { name, "aria-label": label, onchange }, options.map(option));
}

/** Controls whose values are the query of the page at `path`. */
export function filters(path, ...controls) {
  const form = h("form.row", controls);
  const apply = (event) => {
    event.preventDefault();
    location.hash = route(path, Object.fromEntries(new FormData(form)));
  };
  form.addEventListener("change", apply);
  form.addEventListener("submit", apply);
  return form;
}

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

/** Links to the next page and back to the first. The browser's history holds those between. */
export function pager(path, query, nextPageToken) {
  return (query.page || nextPageToken) && h("nav.pager", { "aria-label": "Pages" },
    query.page && h("a.button", { href: route(path, { ...query, page: "" }) }, "First page"),
    nextPageToken && h("a.button", { href: route(path, { ...query, page: nextPageToken }) }, "Next page"));
}

/** Arguments or a result, exactly as they are, apart from the indentation of JSON. */
export function exact(text) {
  const block = h("pre.exact", { tabindex: 0 });
  if (text.length > SHOWN_AT_ONCE) {
    const more = h("button", { onclick: () => fill(block, reveal(text)) }, `Show ${plural(text.length - SHOWN_AT_ONCE, "more character")}`);
    return fill(block, reveal(text.slice(0, SHOWN_AT_ONCE)), "\n", more);
  }
  const pieces = jsonPieces(text) ?? [["text", text]];
  return fill(block, pieces.map(([kind, piece]) => h(`span.${kind}`, reveal(piece))));
}

function reveal(text) {
  const name = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  const parts = document.createDocumentFragment();
  text.split(INVISIBLE).forEach((part, at) => parts.append(at % 2 ? h("mark", { title: "An invisible character" }, name(part)) : part));
  return parts;
}
