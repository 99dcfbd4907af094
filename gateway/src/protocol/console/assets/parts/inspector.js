// Everything that is known about one span.

import { call } from "../api.js";
import { fill, h } from "../dom.js";
import { cost, count, dateTime, duration, millis, plural, shortId, words } from "../format.js";
import { badge, enumBadge, exact, explain, facts, notice, runBadge, runLink } from "./widgets.js";

const CONTEXT_PARTS = ["instructions", "tools", "memories", "documents", "summary", "history", "tool_results"];

const part = (title, ...content) => h("section", h("h3", title), content);
const prose = (text) => h("p.prose", { dir: "auto" }, text);
const warnings = (texts = []) => texts.map((text) => notice("warn", explain({ message: text })));

export class Inspector {
  element = h("aside.inspector.card", { "aria-label": "Details of the step" });
  #shown = "";
  #memories = new Map();
  #run;
  #onBehalfOf;

  constructor(run, me) {
    this.#run = run;
    this.#onBehalfOf = run.user !== me.user && me.is("delegate") ? { user: run.user } : undefined;
  }

  /** Draws the span unless it is drawn as it stands, so that selected text stays selected. */
  show(span) {
    const state = JSON.stringify([span.key, span.tone, span.end, span.note.length, Boolean(span.tools)]);
    if (state === this.#shown) return;
    this.#shown = state;
    const [mark, ...content] = this.#describe(span);
    fill(this.element, h("header", h("h2", span.label), mark), h("div.content", content));
  }

  /** A badge, then the content. */
  #describe(span) {
    switch (span.kind) {
      case "run": return runParts(span, span.id !== this.#run.id);
      case "model": return [...modelParts(span), this.#context(span.context)];
      case "tool": return toolParts(span);
      case "wait": return waitParts(span);
      case "context": return [null, this.#context(span.context)];
      default: return [null, span.tone === "plain" ? prose(span.note) : notice(span.tone, explain({ message: span.note })), this.#context(span.context)];
    }
  }

  #context(context) {
    if (!context) return null;
    const parts = CONTEXT_PARTS.filter((name) => context.tokens[name] > 0);
    const total = parts.reduce((sum, name) => sum + context.tokens[name], 0);
    const swatch = (name, style) => h("i.swatch", { "data-series": CONTEXT_PARTS.indexOf(name), style });
    const omissions = [
      context.droppedMessages > 0 && `${plural(context.droppedMessages, "message")} dropped`,
      context.summarizedMessages > 0 && `${plural(context.summarizedMessages, "message")} replaced by a summary`,
      context.shrunkResults > 0 && `${plural(context.shrunkResults, "tool result")} shortened`,
    ].filter(Boolean);
    const recalled = [
      ...context.memoryIds.map((id) => this.#memory(id)),
      ...context.episodeIds.map((id) => h("li", "The past run ", runLink(id, shortId(id)))),
    ];
    return [
      part("Context",
        h("p.faint", `${context.estimated ? "About " : ""}${count(total)} of ${count(context.budget)} tokens when assembled for step ${context.step}. Later steps append to it.`),
        h("div.stack", parts.map((name) => swatch(name, { flexGrow: context.tokens[name] }))),
        h("ul.parts", parts.map((name) => h("li", swatch(name), words(name), h("span.number", count(context.tokens[name]))))),
        context.untrusted && notice("warn", "The context has held untrusted content."),
        warnings(context.warnings)),
      part("Recalled", recalled.length > 0 ? h("ul.quotes", recalled) : h("p.faint", "No memories and no past runs.")),
      part("Left out", omissions.length > 0 ? h("ul.quotes", omissions.map((text) => h("li", text))) : h("p.faint", "Nothing.")),
    ];
  }

  /** The journal has only a memory's id, so its text is read now: the user's own, or a shared one. */
  #memory(id) {
    const read = (shared) => call("LongTermMemoryService/GetMemory", { id, shared, onBehalfOf: this.#onBehalfOf });
    if (!this.#memories.has(id)) this.#memories.set(id, read(false).catch(() => read(true)));
    const item = h("li", { dir: "auto" }, h("code", id));
    this.#memories.get(id).then(
      ({ memory }) => fill(item, memory.text, memory.supersededBy && [" ", badge("Corrected since")]),
      ({ status, message }) => item.append(h("span.faint", status === 404 ? " is forgotten, or not yours to read" : ` ${message}`)),
    );
    return item;
  }
}

function usageFacts(usage) {
  return !usage ? [] : [
    ["Tokens in", count(usage.inputTokens)],
    ["Tokens out", count(usage.outputTokens)],
    ["From cache", usage.cacheReadTokens && count(usage.cacheReadTokens)],
    ["Reasoning", usage.reasoningTokens && count(usage.reasoningTokens)],
    ["Cost", usage.cost && cost(usage.cost)],
  ];
}

function runParts({ id, spec, ending, tools }, isChild) {
  return [
    ending && runBadge(ending),
    isChild && h("p", runLink(id, "Open this child run")),
    part("Input", spec.tool ? exact(spec.input) : prose(spec.input)),
    ending?.output && part("Answer", spec.tool ? exact(ending.output) : prose(ending.output)),
    ending?.error && part("Error", prose(explain({ message: ending.error }))),
    facts(usageFacts(ending?.usage)),
    tools?.offered.length > 0 && part("Tools offered", h("div.row", tools.offered.map((name) => h("code", name)))),
    warnings(tools?.warnings),
  ];
}

function modelParts({ reply, note }) {
  if (!reply) return [badge("Writing", "busy"), note && part("Reply", prose(note))];
  const { text, toolCalls = [] } = reply.message ?? {};
  return [
    badge(reply.model),
    facts([["Time", duration(millis(reply.duration))], ["First token", reply.firstToken && duration(millis(reply.firstToken))], ...usageFacts(reply.usage)]),
    warnings(reply.failedAttempts.map((why) => `an attempt failed: ${why}`)),
    text && part("Reply", prose(text)),
    toolCalls.map((toolCall) => part(`Calls ${toolCall.name}`, exact(toolCall.arguments))),
  ];
}

function toolParts({ opened, result, decision, tone }) {
  const marks = result && [
    result.untrusted && badge("Untrusted"),
    result.simulated && badge("Simulated"),
    result.filterHits.map((hit) => badge(`${words(hit.action)}: ${hit.rule}`, "warn")),
  ];
  return [
    result ? enumBadge(result.status) : badge(tone === "warn" ? "Waiting" : "Running", tone),
    facts([
      ["Time", result && duration(millis(result.duration))],
      [decision?.approved ? "Approved by" : "Denied by", decision?.decidedBy],
      ["Resolved by", result?.resolvedBy],
      ...usageFacts(result?.usage),
    ]),
    part("Arguments", exact(opened.arguments)),
    result && part(["Result", marks], exact(result.output)),
    warnings(result?.warnings),
  ];
}

function waitParts({ pending, decision, start, end }) {
  return [
    !end && badge("Waiting", "warn"),
    pending.reason && prose(explain({ message: pending.reason })),
    facts([["Asked", dateTime(start)], ["Answered", end && dateTime(end)], ["Role", pending.approverRole]]),
    decision?.comment && part("Comment", prose(decision.comment)),
    part("Arguments", exact(pending.arguments)),
  ];
}
