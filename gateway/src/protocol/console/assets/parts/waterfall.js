// A tree of spans beside their bars. It is one tab stop, and the arrow keys move within it. Only the
// rows in view are in the page, so a run of thousands of steps is as quick as a short one.

import { fill, h, oncePerFrame, reconcile } from "../dom.js";
import { compact, duration, oneLine, tokens } from "../format.js";
import { t } from "../i18n.js";
import { timeScale } from "../scale.js";
import { icon } from "./icons.js";

const KINDS = { run: t`Run`, context: t`Context`, model: t`Model`, tool: t`Tool`, wait: t`Person` };
/** As in trace.css. */
const ROW_HEIGHT = 28;
/** Rows that are drawn on either side of the view, for scrolling. */
const SPARE_ROWS = 10;
const PAGE = 15;
/** With more rows than this, the bars of a whole run are too thin to compare. */
const LONG = 40;
const share = (value) => `${value * 100}%`;

export class Waterfall {
  #root = null;
  #selected = null;
  #collapsed = new Set();
  /** Elements by key. They are kept between draws, so that a live run does not disturb a click. */
  #rows = new Map();
  #rowCount = 0;
  #visible = [];
  #current = null;
  #canvas = h("div.canvas");
  #onSelect;
  #axis = h("div.track");
  #grid = h("div.track");
  #tree = h("div.rows", { role: "tree", tabindex: 0, "aria-label": t`Steps`, onkeydown: (event) => this.#press(event) }, this.#canvas);
  #zoom = h("input", { type: "checkbox", checked: true, onchange: () => this.draw() });
  /** Offered for a long run: has the axis cover only the steps that are in view. */
  zoomSwitch = h("label.switch", { hidden: true }, this.#zoom, t`Zoom to these steps`);

  constructor(onSelect) {
    this.#onSelect = onSelect;
    this.#tree.addEventListener("scroll", oncePerFrame(() => this.#drawRows()));
    this.element = h("div.waterfall",
      h("div.axis.columns", h("span", t`Step`), h("span.number", t`Tokens`), h("span.number", t`Time`), this.#axis),
      h("div.body", h("div.grid.columns", this.#grid), this.#tree));
  }

  static legend() {
    return h("div.legend", Object.entries(KINDS).map(([kind, label]) => h("span", { "data-kind": kind }, h("i.swatch"), label)));
  }

  draw(root = this.#root) {
    this.#root = root;
    this.#visible = this.#flatten(root, null, 0);
    this.zoomSwitch.hidden = this.#visible.length <= LONG;
    this.#current = Math.max(this.#visible.findIndex(({ span }) => span.key === this.#selected), 0);
    this.#canvas.style.height = `${this.#visible.length * ROW_HEIGHT}px`;
    this.#drawRows();
    this.#onSelect(this.#visible[this.#current].span);
  }

  select(key) {
    this.#selected = key;
    this.draw();
    // Only the list scrolls, and not the page around it.
    const top = this.#current * ROW_HEIGHT;
    this.#tree.scrollTop = Math.max(Math.min(this.#tree.scrollTop, top), top + ROW_HEIGHT - this.#tree.clientHeight);
  }

  /** Selects the step at which the run failed, unless the user has chosen another. */
  selectEnding() {
    if (!this.#selected) this.select(this.#root.children.at(-1).key);
  }

  /** Selects the next step that failed, going round at the end. */
  selectNextFailure() {
    this.#collapsed.clear();
    const spans = this.#flatten(this.#root, null, 0).map(({ span }) => span);
    const after = spans.findIndex(({ key }) => key === this.#selected) + 1;
    const next = [...spans.slice(after), ...spans].find(({ tone, kind }) => tone === "bad" && ["tool", "event"].includes(kind));
    if (next) this.select(next.key);
  }

  #flatten(span, parent, depth) {
    const children = this.#collapsed.has(span.key) ? [] : span.children;
    return [{ span, parent, depth }, ...children.flatMap((child) => this.#flatten(child, span, depth + 1))];
  }

  #drawRows() {
    const { scrollTop, clientHeight } = this.#tree;
    const [first, end] = [Math.floor(scrollTop / ROW_HEIGHT), Math.ceil((scrollTop + (clientHeight || innerHeight)) / ROW_HEIGHT)];
    const isDrawn = (index) => index === this.#current || (first - SPARE_ROWS <= index && index < end + SPARE_ROWS);
    const indexes = [...this.#visible.keys()].filter(isDrawn);
    this.#rows = new Map(indexes.map((index) => this.#visible[index]).map(({ span, depth }) => [span.key, this.#rows.get(span.key) ?? this.#newRow(span.key, depth)]));
    reconcile(this.#canvas, indexes.map((index) => this.#row(index)));
    this.#tree.setAttribute("aria-activedescendant", this.#rows.get(this.#visible[this.#current].span.key).row.id);
    this.#placeBars(indexes.map((index) => this.#visible[index].span), this.#visible.slice(first, end).map(({ span }) => span));
  }

  #placeBars(drawn, inView) {
    const now = Date.now();
    const part = this.#partInView(inView, now);
    const scale = timeScale(this.#root, now, part);
    const before = part ? timeScale(this.#root, now, { end: part.start }).running : 0;
    const label = (value) => (before > 1 ? (value ? `+${duration(value)}` : duration(before)) : value && duration(value));
    const ticks = scale.ticks.filter(({ at, value }) => at < 0.96 && Number.isInteger(value));
    fill(this.#axis, ticks.map(({ at, value }) => h("span", { style: { left: share(at) } }, label(value))));
    fill(this.#grid,
      ticks.map(({ at }) => h("i.line", { style: { left: share(at) } })),
      scale.pauses.map(({ from, to }) => h("i.pause", { style: { left: share(from), width: share(to - from) } })));
    for (const span of drawn) {
      const [from, to] = [scale.at(span.start), scale.at(span.end ?? scale.end)];
      Object.assign(this.#rows.get(span.key).bar.style, { left: share(from), width: share(to - from) });
    }
  }

  /** When zoomed, the time that the rows in view cover. Those with children would stretch it. */
  #partInView(inView, now) {
    if (this.zoomSwitch.hidden || !this.#zoom.checked) return undefined;
    const spans = inView.filter((span) => span.children.length === 0 || this.#collapsed.has(span.key));
    if (spans.length === 0) return undefined;
    return { start: Math.min(...spans.map(({ start }) => start)), end: Math.max(...spans.map(({ end }) => end ?? now)) };
  }

  #row(index) {
    const { span } = this.#visible[index];
    const { row, texts } = this.#rows.get(span.key);
    const end = span.end ?? this.#root.end ?? Date.now();
    const took = span.kind === "event" && end === span.start ? "" : duration(Math.max(end - span.start, 0.5));
    [span.label, span.verdict || "", oneLine(span.note), tokens(span.usage) ? compact(tokens(span.usage)) : "", took].forEach((text, at) => {
      if (texts[at].textContent !== text) texts[at].textContent = text;
    });
    Object.assign(row.dataset, { kind: span.kind, tone: span.tone });
    row.style.top = `${index * ROW_HEIGHT}px`;
    row.ariaSelected = String(index === this.#current);
    row.ariaExpanded = span.children.length > 0 ? String(!this.#collapsed.has(span.key)) : null;
    return row;
  }

  #newRow(key, depth) {
    const texts = [h("span.label"), h("span.verdict"), h("bdi.note"), h("span.number"), h("span.number")];
    const bar = h("i.bar");
    const attributes = { id: `span-${(this.#rowCount += 1)}`, role: "treeitem", "aria-level": depth + 1, onclick: () => this.select(key) };
    const row = h("div.span.columns", attributes,
      h("span.name", { style: { paddingLeft: `${depth * 14}px` } },
        h("span.twisty", { onclick: () => this.#toggle(key) }, icon("chevron")), h("i.swatch"), texts.slice(0, 3)),
      texts.slice(3), h("span.track", bar));
    return { row, texts, bar };
  }

  #toggle(key) {
    if (!this.#collapsed.delete(key)) this.#collapsed.add(key);
  }

  #press(event) {
    const at = this.#current;
    const { span, parent } = this.#visible[at];
    const move = (by) => this.#visible[Math.min(Math.max(at + by, 0), this.#visible.length - 1)].span;
    const isOpen = span.children.length > 0 && !this.#collapsed.has(span.key);
    const toggled = () => {
      this.#toggle(span.key);
      return span;
    };
    const target = {
      ArrowDown: () => move(1),
      ArrowUp: () => move(-1),
      PageDown: () => move(PAGE),
      PageUp: () => move(-PAGE),
      Home: () => move(-Infinity),
      End: () => move(Infinity),
      ArrowLeft: () => (isOpen ? toggled() : parent ?? span),
      ArrowRight: () => (this.#collapsed.has(span.key) ? toggled() : span.children[0] ?? span),
    }[event.key];
    if (!target || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.select(target().key);
  }
}
