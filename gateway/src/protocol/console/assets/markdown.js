// Markdown as elements. Raw HTML stays text, an image becomes a link, and a link leads only to the web or to mail.

import { h } from "./dom.js";
import { t } from "./i18n.js";

/** A longer or deeper text is shown as it is, so that no reply can stall the page. */
const MAX_LENGTH = 100_000;
const MAX_DEPTH = 12;

const FENCE = /^ {0,3}(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^([ \t]*)([-*+]|\d{1,9}[.)]) +/;
const DIVIDER_CELL = /^:?-+:?$/;
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0" };

/** Each part is bounded, since a mark that is never closed would otherwise be searched to the end each time. */
const INLINE = new RegExp([
  /\\(?<escaped>[!-/:-@[-`{-~])/,
  /(?<!`)(?<ticks>`{1,8})(?!`)(?<code>[^]{0,2000}?[^`])\k<ticks>(?!`)/,
  /(?<image>!?)\[(?<label>(?:[^[\]]|\[[^[\]]{0,200}\]){0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: +"[^"]{0,500}")?\)/,
  /<(?<bracketed>https?:\/\/[^\s<>]{1,2000})>/,
  /(?<bare>https?:\/\/(?:[!#-'+-;=?-Z_a-z~]|\([!-'*-~]{0,200}\)|\[[!-Z_-~]{0,200}\]){1,2000}(?<![!'+,.:;?_~]))/,
  /&(?<entity>amp|lt|gt|quot|apos|nbsp|#\d{1,6}|#x[\da-fA-F]{1,5});/,
  /\*\*\*(?<both>[^\s*][^]{0,2000}?)(?<!\s)\*\*\*/,
  /(?<bold>\*\*|(?<!\w)__)(?<strong>\S[^]{0,2000}?)(?<!\s)\k<bold>(?![*_])/,
  /~~(?<struck>\S[^]{0,2000}?)(?<!\s)~~/,
  /(?<![\w*])(?<slant>[*_])(?<emphasis>[^\s*_][^]{0,2000}?)(?<![\s*_])\k<slant>(?![\w*])/,
].map(({ source }) => source).join("|"), "g");

export function markdown(text) {
  const content = text.length > MAX_LENGTH ? h("p", text) : blocks(text.split(/\r?\n/), 0);
  return h("div.markdown", { dir: "auto" }, content);
}

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return h("p", lines.join("\n"));
  const elements = [];
  for (let at = 0; at < lines.length; ) {
    const [element, next] = lines[at].trim() === "" ? [null, at + 1] : readerAt(lines, at)(lines, at, depth);
    elements.push(element);
    at = next;
  }
  return elements;
}

/** A reader takes the lines, an index and the depth. It gives its element, and the index of the line after that. */
function readerAt(lines, at) {
  const starts = [[FENCE, codeBlock], [HEADING, heading], [RULE, () => [h("hr"), at + 1]], [QUOTE, quotation], [ITEM, list]];
  const isTable = lines[at].includes("|") && lines[at + 1]?.includes("|") && cells(lines[at + 1]).every((cell) => DIVIDER_CELL.test(cell));
  return starts.find(([pattern]) => pattern.test(lines[at]))?.[1] ?? (isTable ? table : paragraph);
}

/** The index of the first line from `start` on for which `goesOn` does not hold. */
function endOf(lines, start, goesOn) {
  let end = start;
  while (end < lines.length && goesOn(lines[end], end)) end += 1;
  return end;
}

function paragraph(lines, at) {
  const end = endOf(lines, at + 1, (line, index) => line.trim() !== "" && readerAt(lines, index) === paragraph);
  return [h("p", inline(lines.slice(at, end).map((line) => line.trim()).join("\n"))), end];
}

function heading(lines, at) {
  const [, marks, title] = HEADING.exec(lines[at]);
  // The page has the first two levels.
  return [h(`h${Math.min(marks.length + 2, 6)}`, inline(title)), at + 1];
}

function codeBlock(lines, at) {
  const [, fence] = FENCE.exec(lines[at]);
  const end = endOf(lines, at + 1, (line) => !(line.trim().startsWith(fence) && /^[`~]+$/.test(line.trim())));
  return [h("pre", { tabindex: 0 }, h("code", lines.slice(at + 1, end).join("\n"))), end + 1];
}

function quotation(lines, at, depth) {
  const end = endOf(lines, at, (line) => QUOTE.test(line));
  return [h("blockquote", blocks(lines.slice(at, end).map((line) => line.replace(QUOTE, "")), depth + 1)), end];
}

function list(lines, start, depth) {
  const [, { length: margin }, firstMark] = ITEM.exec(lines[start]);
  const indentOf = (line) => line.length - line.trimStart().length;
  const isOrdered = (mark) => /\d/.test(mark);
  const items = [];
  let at = start;
  for (let item; (item = ITEM.exec(lines[at] ?? "")) && isOrdered(item[2]) === isOrdered(firstMark); ) {
    const end = endOf(lines, at + 1, (line) => line.trim() === "" || indentOf(line) > margin + 1 || line.startsWith("\t", margin));
    const own = lines.slice(at, end).map((line, index) => line.slice(index === 0 ? item[0].length : Math.min(indentOf(line), item[0].length)));
    items.push(h("li", blocks(own, depth + 1)));
    at = end;
  }
  return [isOrdered(firstMark) ? h("ol", { start: parseInt(firstMark) }, items) : h("ul", items), at];
}

const cells = (line) => line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/).map((cell) => cell.trim());

function table(lines, at) {
  const end = endOf(lines, at + 2, (line) => line.includes("|"));
  const alignments = cells(lines[at + 1]).map((cell) => (cell.endsWith(":") ? (cell.startsWith(":") ? "center" : "right") : ""));
  const row = (tag) => (line) => h("tr", cells(line).map((cell, column) => h(tag, { style: { textAlign: alignments[column] } }, inline(cell))));
  const element = h("table", h("thead", row("th")(lines[at])), h("tbody", lines.slice(at + 2, end).map(row("td"))));
  return [h("div.table", { tabindex: 0 }, element), end];
}

function inline(text, depth = 0) {
  if (depth > MAX_DEPTH) return text;
  const parts = [];
  let end = 0;
  for (const { 0: whole, index, groups } of text.matchAll(INLINE)) {
    parts.push(text.slice(end, index), span(groups, (inner) => inline(inner, depth + 1)) ?? whole);
    end = index + whole.length;
  }
  return [parts, text.slice(end)];
}

function span({ escaped, entity, code, image, label, target, bracketed, bare, both, strong, struck, emphasis }, within) {
  if (escaped) return escaped;
  if (entity) return ENTITIES[entity] ?? String.fromCodePoint(Number(entity.replace("#", "0")));
  if (code) return h("code", code);
  if (both) return h("strong", h("em", within(both)));
  if (strong) return h("strong", within(strong));
  if (struck) return h("s", within(struck));
  if (emphasis) return h("em", within(emphasis));
  if (image) return link(target, t`Image, not loaded: ${label || target}`);
  // A label that holds an address would otherwise be a link within the link.
  if (target) return link(target, label.includes("://") ? label : within(label || target));
  return link(bracketed ?? bare, bracketed ?? bare);
}

/** The host or the address stands beside a label, since a model may have been talked into a misleading one. */
function link(target, label) {
  const url = URL.canParse(target) && new URL(target);
  if (!["http:", "https:", "mailto:"].includes(url.protocol)) return null;
  const anchor = h("a", { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" }, label);
  const place = url.host || url.pathname;
  return [anchor, ![target, place].includes(anchor.textContent) && h("small", ` (${place})`)];
}
