// Turns a journal into a tree of spans.
//
// A span has a `key` that never changes, a `kind`, a `label`, a `note`, a `tone`, a `start`, an
// `end` unless it is open, `children`, and the events that it was made from. Its `verdict` says in
// words what its tone says in colour.

import { approvedBy, describeCall, waitLabel } from "./calls.js";
import { millis, words } from "./format.js";
import { listOf, t } from "./i18n.js";
import { kindOf } from "./journal.js";

export function spanOf(journal) {
  const { id, events, run } = journal;
  if (events.length === 0 || !run) return null;
  const { spec, queued } = events[0].runAccepted;
  const start = Date.parse(events[0].time);
  const pauses = queued ? [{ start, isQueue: true }] : [];
  const root = { key: id, kind: "run", label: spec.agent || spec.tool, note: spec.input, tone: "busy", verdict: queued && t`Queued`, start, children: [], run, spec, pauses };
  const calls = new Map();
  const state = { root, calls, journal, previous: start, steps: 0, context: null, cuts: [] };
  state.add = (parent, span) => {
    const whole = { key: `${id}/${state.sequence}`, tone: "plain", note: "", start: state.time, children: [], run, ...span };
    parent.children.push(whole);
    return whole;
  };
  for (const event of events) {
    const kind = kindOf(event);
    state.time = Date.parse(event.time);
    state.sequence = event.sequence;
    READERS[kind]?.(event[kind], state);
    // Tools are resolved while the context is assembled, and both are recorded at the end.
    if (kind !== "toolsResolved") state.previous = state.time;
  }
  for (const summary of run.calls) if (calls.has(summary.id)) judge(calls.get(summary.id), summary);
  const isWriting = !root.end && state.context && [...calls.values()].every((call) => call.end);
  if (isWriting) state.add(root, { ...step(state), start: state.previous, tone: "busy", verdict: t`Writing`, note: journal.partial?.text ?? "" });
  return root;
}

/** Gives a call its state, which is also how its last wait or send came out. */
function judge(call, summary) {
  const { label, tone } = describeCall(summary);
  const isUsual = summary.state === "CALL_STATE_SUCCEEDED";
  Object.assign(call, { summary, tone: isUsual ? "plain" : tone, verdict: isUsual ? "" : label });
  const last = call.children.at(-1);
  if (last?.kind === "wait" && !last.verdict && call.result) Object.assign(last, { verdict: label, tone: call.tone, summary });
  if (last?.kind === "send" && !last.verdict) Object.assign(last, { verdict: label, tone: call.tone });
}

function step({ root, steps, context, cuts }) {
  const number = steps + 1;
  return { key: `${root.key}/step-${number}`, kind: "model", label: t`Step ${number}`, number, context, cuts };
}

const moment = (state, label, note, tone = "plain") => state.add(state.root, { kind: "event", label, note, tone, end: state.time });

/** Ends the wait or the send that a call is in, and gives it what `outcome` says. */
function endPhase({ calls, time }, callId, outcome = {}) {
  const call = calls.get(callId);
  if (call.phase) Object.assign(call.phase, { end: time, tone: "plain" }, outcome);
  call.phase = null;
  return call;
}

const UNANSWERED_SEND = { verdict: t`No clear answer`, tone: "warn" };

function beginPhase(state, callId, span, outcomeBefore) {
  const call = endPhase(state, callId, outcomeBefore);
  call.phase = state.add(call, span);
}

function wait({ pending }, state, outcomeBefore) {
  beginPhase(state, pending.callId, { kind: "wait", label: waitLabel(pending), note: pending.reason, tone: "warn", pending }, outcomeBefore);
}

function send(callId, state, outcomeBefore) {
  const number = state.calls.get(callId).children.filter(({ kind }) => kind === "send").length + 1;
  beginPhase(state, callId, { kind: "send", label: t`Send ${number}`, tone: "busy" }, outcomeBefore);
}

/** A write that turns out to need a person is stopped before it leaves Reins. */
const heldBack = ({ pending }, { calls }) => calls.get(pending.callId).phase?.kind === "send" && { verdict: t`Held back, not sent` };

/** What each kind of event adds. Kinds that are not here are skipped, as the API asks. */
const READERS = {
  toolsResolved(tools, { root }) {
    root.tools = tools;
  },
  contextAssembled({ report, untrusted }, state) {
    state.context = { ...report, untrusted, step: state.steps + 1 };
    const total = Object.values(report.tokens).reduce((sum, tokens) => sum + tokens, 0);
    const notes = [
      t`${total} token{s}`,
      report.memoryIds.length > 0 && t`${report.memoryIds.length} memor{y|ies} recalled`,
      report.sources.length > 0 && t`${report.sources.length} passage{s} recalled`,
      report.droppedMessages > 0 && t`${report.droppedMessages} message{s} dropped`,
    ];
    const label = report.compacted ? t`Compacted context` : t`Context`;
    const { previous: start, time: end, context, cuts } = state;
    state.add(state.root, { kind: "context", label, note: listOf(notes), start, end, context, cuts });
  },
  summaryWritten({ text, error, duration }, state) {
    moment(state, error ? t`Summary failed` : t`Summary`, error || text, error ? "bad" : "plain").start -= millis(duration);
  },
  modelReplied(reply, state) {
    const { text = "", toolCalls = [] } = reply.message ?? {};
    const note = text || `→ ${toolCalls.map(({ name }) => name).join(", ")}`;
    const failures = reply.failedAttempts.length;
    if (reply.cutCallIds.length > 0) state.cuts = [...state.cuts, ...reply.cutCallIds.map((id) => state.calls.get(id)?.label ?? id)];
    state.steps = reply.step - 1;
    state.add(state.root, {
      ...step(state), note, reply, usage: reply.usage, start: state.time - millis(reply.duration), end: state.time,
      tone: failures > 0 ? "warn" : "plain", verdict: failures > 0 && t`${failures} failed attempt{s}`,
    });
    state.steps = reply.step;
  },
  journalRewound: (_, state) => moment(state, t`Database went back in time`, t`Later events may be lost.`, "warn"),
  contextOverflowed: ({ error }, state) => moment(state, t`Prompt too long`, error, "warn"),
  answerRejected: ({ feedback }, state) => moment(state, t`Answer rejected`, feedback, "warn"),
  messageReceived: ({ message }, state) => moment(state, t`Message from the user`, message.text),
  handedOver: ({ agent }, state) => moment(state, t`Handed over to ${agent}`, ""),
  forked({ step }, state) {
    state.steps = step - 1;
    moment(state, t`Forked at step ${step}`, "");
  },
  callOpened(opened, state) {
    const span = { kind: "tool", label: opened.tool, note: opened.arguments, tone: "busy", opened };
    state.calls.set(opened.callId, state.add(state.root, span));
  },
  approvalRequested: (request, state) => wait(request, state, heldBack(request, state)),
  inputRequested: (request, state) => wait(request, state, heldBack(request, state)),
  outcomeLost(lost, state) {
    const isSend = state.calls.get(lost.pending.callId).phase?.kind === "send";
    wait(lost, state, isSend ? UNANSWERED_SEND : { verdict: t`Unclear`, tone: "warn" });
  },
  approvalDecided({ callId, approved, decidedBy, comment }, state) {
    if (approved) endPhase(state, callId, { verdict: approvedBy(decidedBy), note: comment, comment });
  },
  consentDecided({ callId, granted, decidedBy }, state) {
    if (granted) endPhase(state, callId, { verdict: t`Given by ${decidedBy}` });
  },
  callClaimed: ({ pending }, state) => send(pending.callId, state, { verdict: t`Claimed` }),
  callDispatched: ({ callId }, state) => send(callId, state, UNANSWERED_SEND),
  settlingStarted({ callId, reason }, state) {
    beginPhase(state, callId, { kind: "event", label: t`In doubt`, note: reason, tone: "busy" }, UNANSWERED_SEND);
  },
  settlingRead({ callId, tool, finding, result, error }, state) {
    const read = { kind: "event", label: t`Read ${tool}`, verdict: words(finding), note: error || result, end: state.time };
    state.add(state.calls.get(callId), read);
  },
  childStarted({ callId, runId }, { calls, journal }) {
    const child = spanOf(journal.children.get(runId));
    if (child) calls.get(callId).children.push(child);
  },
  callFinished(result, state) {
    Object.assign(endPhase(state, result.callId), { result, tone: "plain", end: state.time, usage: result.usage });
  },
  runPaused(_, { root, time }) {
    if (root.pauses.every((pause) => pause.end)) root.pauses.push({ start: time });
    Object.assign(root, { tone: "warn", verdict: t`Waiting` });
  },
  runResumed({ takenOver }, state) {
    Object.assign(state.root, { tone: "busy", verdict: "" });
    for (const pause of state.root.pauses) pause.end ??= state.time;
    if (takenOver) moment(state, t`Taken over`, t`The runtime that owned the run stopped, and another went on.`, "warn");
  },
  cancelRequested({ requestedBy }, state) {
    moment(state, t`Cancel requested`, requestedBy ? t`By ${requestedBy}.` : t`By the parent run.`, "warn");
  },
  runEnded(ending, state) {
    const { root, time } = state;
    const tone = { RUN_STATE_SUCCEEDED: "plain", RUN_STATE_CANCELLED: "warn" }[ending.state] ?? "bad";
    Object.assign(root, { ending, tone, end: time, usage: ending.usage, verdict: tone !== "plain" && words(ending.ending) });
    for (const pause of root.pauses) pause.end ??= time;
    if (tone === "plain") return;
    // A model call that failed has no event of its own, and fills the time since the last one.
    const { number, context, cuts } = step(state);
    const askedModel = ["MODEL_ERROR", "MODEL_REFUSED", "OUTPUT_LIMIT", "CONTEXT_OVERFLOW"].some((name) => ending.ending.endsWith(name));
    Object.assign(moment(state, words(ending.ending), ending.error, tone), { start: state.previous, context, cuts, number: askedModel && number });
  },
};
