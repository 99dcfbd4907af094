// Everything that is known about one span.

import { describeCall } from "../calls.js";
import { fill, h } from "../dom.js";
import { amount, count, dateTime, duration, millis, words } from "../format.js";
import { t } from "../i18n.js";
import { attachmentList } from "./attachments.js";
import { contextParts, promptPart } from "./context.js";
import { exact } from "./exact.js";
import { canFork, forkForm } from "./fork-form.js";
import { badge, code, explain, facts, notice, part, prose, runBadge, runLink, warnings } from "./widgets.js";

export class Inspector {
  element = h("aside.inspector.card", { "aria-label": t`Details of the step` });
  #shown = "";
  #drawn = new AbortController();
  /** The form of each step, which keeps what has been typed. */
  #forks = new Map();
  #me;
  #signal;

  constructor(me, signal) {
    this.#me = me;
    this.#signal = signal;
  }

  /** Draws the span unless it is drawn as it stands, so that selected text stays selected. */
  show(span) {
    const state = JSON.stringify([span.key, span.tone, span.verdict, span.end, span.note.length, span.children.length, Boolean(span.tools)]);
    if (state === this.#shown) return;
    this.#shown = state;
    this.#drawn.abort();
    const signal = AbortSignal.any([this.#signal, (this.#drawn = new AbortController()).signal]);
    const [mark, ...content] = this.#describe(span, signal);
    fill(this.element, h("header", h("h2", span.label), mark), h("div.content", { tabindex: 0 }, content));
  }

  /** A badge, then the content. */
  #describe(span, signal) {
    const verdict = span.verdict && badge(span.verdict, span.tone);
    switch (span.kind) {
      case "run": return runParts(span, signal);
      case "model": return [...modelParts(span), this.#step(span, signal)];
      case "tool": return toolParts(span, signal);
      case "wait": return [verdict || badge(t`Waiting`, "warn"), waitParts(span)];
      case "send": return [verdict, facts([[t`Sent`, dateTime(span.start)], [t`Ended`, span.end && dateTime(span.end)]])];
      case "context": return [null, contextParts(span, this.#me, signal)];
      default: return [verdict, span.note && (span.tone === "plain" ? prose(span.note) : notice(span.tone, explain({ message: span.note }))), this.#step(span, signal)];
    }
  }

  #step(span, signal) {
    const { key, run, number, end } = span;
    const isAsked = number && end;
    if (isAsked && canFork(run) && !this.#forks.has(key)) this.#forks.set(key, forkForm(run, number, this.#me, this.#signal));
    return [this.#forks.get(key), contextParts(span, this.#me, signal), isAsked && promptPart(span, this.#me, signal)];
  }
}

function usageFacts(usage) {
  return !usage ? [] : [
    [t`Tokens in`, count(usage.inputTokens)],
    [t`Tokens out`, count(usage.outputTokens)],
    [t`From cache`, usage.cacheReadTokens && count(usage.cacheReadTokens)],
    [t`Reasoning`, usage.reasoningTokens && count(usage.reasoningTokens)],
    [t`Cost`, usage.cost && amount(usage.cost)],
  ];
}

function runParts({ run, spec, ending, tools }, signal) {
  const text = spec.tool ? exact : prose;
  return [
    runBadge(ending ?? run),
    run.parentId && h("p", runLink(run.id, t`Open this child run`)),
    part(t`Input`, text(spec.input), attachmentList(spec.attachments, run.id, signal)),
    ending?.output && part(t`Answer`, text(ending.output)),
    ending?.error && part(t`Error`, prose(explain({ message: ending.error }))),
    facts(usageFacts(ending?.usage)),
    Object.keys(spec.variables).length > 0 && part(t`Variables`, facts(Object.entries(spec.variables))),
    tools?.offered.length > 0 && part(t`Tools offered`, h("div.row", tools.offered.map(code))),
    warnings(tools?.warnings),
  ];
}

function modelParts({ reply, note }) {
  if (!reply) return [badge(t`Writing`, "busy"), note && part(t`Reply`, prose(note))];
  const { text, toolCalls = [] } = reply.message ?? {};
  return [
    badge(reply.model),
    facts([[t`Time`, duration(millis(reply.duration))], [t`First token`, reply.firstToken && duration(millis(reply.firstToken))], ...usageFacts(reply.usage)]),
    warnings(reply.failedAttempts.map((why) => t`An attempt failed: ${why}`)),
    text && part(t`Reply`, prose(text)),
    toolCalls.map((toolCall) => part(t`Calls ${toolCall.name}`, exact(toolCall.arguments))),
  ];
}

function toolParts({ opened, result, summary, children, run }, signal) {
  const { label, tone, details, reason } = summary ? describeCall(summary) : { label: t`Running`, tone: "busy", details: [] };
  const marks = result && [
    result.untrusted && badge(t`Untrusted`),
    result.simulated && badge(t`Simulated`),
    result.filterHits.map((hit) => badge(`${words(hit.action)}: ${hit.rule}`, "warn")),
  ];
  const history = children.filter(({ kind }) => kind !== "run");
  return [
    badge(label, tone),
    details.length > 0 && h("p", details.join(" · ")),
    reason && !result?.output.startsWith(reason) && prose(reason),
    result?.deferredRunId && h("p", runLink(result.deferredRunId, t`Open the run as which it waits`)),
    result?.replayedFrom && h("p", runLink(result.replayedFrom, t`Where it was sent`)),
    facts([[t`Time`, result?.duration && duration(millis(result.duration))], ...usageFacts(result?.usage)]),
    history.length > 0 && part(t`What happened`, h("ol.quotes", history.map((it) => h("li", it.label, it.verdict && `: ${it.verdict}`, " ", h("small", dateTime(it.start)))))),
    part(t`Arguments`, exact(opened.arguments)),
    result && part([t`Result`, marks], exact(result.output), attachmentList(result.attachments, run.id, signal)),
    warnings(result?.warnings),
  ];
}

function waitParts({ pending, comment, summary, start, end }) {
  const why = comment || summary?.reason;
  return [
    pending.reason && prose(explain({ message: pending.reason })),
    facts([[t`Began`, dateTime(start)], [t`Ended`, end && dateTime(end)], [t`Decided by role`, pending.approverRole]]),
    why && part(t`Comment`, prose(why)),
    part(t`Arguments`, exact(pending.arguments)),
  ];
}
