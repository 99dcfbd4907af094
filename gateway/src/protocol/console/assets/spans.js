// Turns a journal into a tree of spans, and lays time out for a waterfall.
//
// A span has a `key` that never changes, a `kind`, a `label`, a `note`, a `tone`, a `start`, an
// `end` unless it is open, `children`, and the events that it was made from.

import { millis, plural, words } from "./format.js";
import { kindOf } from "./journal.js";

/** The share of the running time that each pause is drawn as, however long it lasted. */
const PAUSE_SHARE = 0.06;

export function spanOf(journal) {
  const { id, events } = journal;
  if (events.length === 0) return null;
  const { spec } = events[0].runAccepted;
  const start = Date.parse(events[0].time);
  const root = { key: id, kind: "run", label: spec.agent || spec.tool, note: spec.input, tone: "busy", start, children: [], id, spec, pauses: [] };
  const calls = new Map();
  const state = { root, calls, journal, previous: start, steps: 0, context: null };
  state.add = (parent, span) => {
    const whole = { key: `${id}/${state.sequence}`, tone: "plain", start: state.time, children: [], ...span };
    parent.children.push(whole);
    return whole;
  };
  for (const event of events) {
    const kind = kindOf(event);
    Object.assign(state, { time: Date.parse(event.time), sequence: event.sequence });
    READERS[kind]?.(event[kind], state);
    // Tools are resolved while the context is assembled, and both are recorded at the end.
    if (kind !== "toolsResolved") state.previous = state.time;
  }
  const isWriting = !root.end && state.context && [...calls.values()].every((call) => call.end);
  if (isWriting) state.add(root, { ...step(state), start: state.previous, tone: "busy", note: journal.partial?.text ?? "" });
  return root;
}

const step = ({ root, steps, context }) => ({ key: `${root.id}/step-${steps + 1}`, kind: "model", label: `Step ${steps + 1}`, context });

const moment = (state, label, note, tone) => state.add(state.root, { kind: "event", label, note, tone, end: state.time });

function wait(state, { pending }, label) {
  const call = state.calls.get(pending.callId);
  call.tone = "warn";
  call.wait = state.add(call, { kind: "wait", label, note: pending.reason, tone: "warn", pending });
}

/** What each kind of event adds. Kinds that are not here are skipped, as the API asks. */
const READERS = {
  toolsResolved(tools, { root }) {
    root.tools = tools;
  },
  contextAssembled({ report, untrusted }, state) {
    state.context = { ...report, untrusted, step: state.steps + 1 };
    const total = Object.values(report.tokens).reduce((sum, tokens) => sum + tokens, 0);
    const notes = [
      plural(total, "token"),
      report.memoryIds.length > 0 && `${plural(report.memoryIds.length, "memory", "memories")} recalled`,
      report.droppedMessages > 0 && `${plural(report.droppedMessages, "message")} dropped`,
    ];
    const label = report.compacted ? "Compacted context" : "Context";
    const note = notes.filter(Boolean).join(", ");
    state.add(state.root, { kind: "context", label, note, start: state.previous, end: state.time, context: state.context });
  },
  summaryWritten({ text, error, duration }, state) {
    moment(state, "Summary", error || text, error ? "bad" : "plain").start -= millis(duration);
  },
  modelReplied(reply, state) {
    const { text = "", toolCalls = [] } = reply.message ?? {};
    const note = text || `→ ${toolCalls.map(({ name }) => name).join(", ")}`;
    const tone = reply.failedAttempts.length > 0 ? "warn" : "plain";
    const start = state.time - millis(reply.duration);
    state.add(state.root, { ...step(state), note, tone, start, end: state.time, reply, usage: reply.usage });
    state.steps = reply.step;
  },
  journalRewound: (_, state) =>
    moment(state, "Database went back in time", "Later events may be lost.", "warn"),
  contextOverflowed: ({ error }, state) => moment(state, "Prompt too long", error, "warn"),
  answerRejected: ({ feedback }, state) => moment(state, "Answer rejected", feedback, "warn"),
  callOpened(opened, state) {
    const span = { kind: "tool", label: opened.tool, note: opened.arguments, tone: "busy", opened };
    state.calls.set(opened.callId, state.add(state.root, span));
  },
  approvalRequested: (request, state) => wait(state, request, "Waits for approval"),
  outcomeLost: (lost, state) => wait(state, lost, "Outcome unknown"),
  approvalDecided(decision, { calls, time }) {
    const call = calls.get(decision.callId);
    const verdict = decision.approved ? "Approved" : "Denied";
    const label = decision.decidedBy ? `${verdict} by ${decision.decidedBy}` : verdict;
    Object.assign(call, { decision, tone: "busy" });
    if (call.wait) Object.assign(call.wait, { label, note: decision.comment, decision, end: time, tone: "plain" });
  },
  childStarted({ callId, runId }, { calls, journal }) {
    const child = spanOf(journal.children.get(runId));
    if (child) calls.get(callId).children.push(child);
  },
  callFinished(result, { calls, time }) {
    const call = calls.get(result.callId);
    const tone = { CALL_STATUS_SUCCEEDED: "plain", CALL_STATUS_DENIED: "warn", CALL_STATUS_CANCELLED: "warn", CALL_STATUS_DEFERRED: "warn" }[result.status] ?? "bad";
    Object.assign(call, { result, tone, end: time, usage: result.usage });
    if (tone !== "plain") call.note = result.output;
    if (call.wait) call.wait.end ??= time;
  },
  runPaused(_, { root, time }) {
    if (root.pauses.every((pause) => pause.end)) root.pauses.push({ start: time });
    root.tone = "warn";
  },
  runResumed({ takenOver }, state) {
    state.root.tone = "busy";
    for (const pause of state.root.pauses) pause.end ??= state.time;
    if (takenOver) moment(state, "Taken over", "The runtime that owned the run stopped, and another went on.", "warn");
  },
  cancelRequested({ requestedBy }, state) {
    moment(state, "Cancel requested", `By ${requestedBy || "the parent run"}.`, "warn");
  },
  runEnded(ending, state) {
    const { root, time } = state;
    const tone = { RUN_STATE_SUCCEEDED: "plain", RUN_STATE_CANCELLED: "warn" }[ending.state] ?? "bad";
    Object.assign(root, { ending, tone, end: time, usage: ending.usage });
    for (const pause of root.pauses) pause.end ??= time;
    if (tone === "plain") return;
    // A model call that failed has no event of its own, and fills the time since the last one.
    const span = moment(state, words(ending.ending), ending.error, tone);
    Object.assign(span, { start: state.previous, context: state.context });
  },
};

/**
 * Maps times to shares of the width. A person may take a million times longer than a step, so
 * pauses are drawn at a fixed width, and `ticks` count running time only. It covers the whole run,
 * unless it is given the `start` and `end` of a part.
 */
export function timeScale(root, now, { start: origin = root.start, end = root.end ?? Math.max(now, origin) } = {}) {
  const pauses = root.pauses
    .map((pause) => [Math.max(pause.start, origin), Math.min(pause.end ?? end, end)])
    .filter(([from, to]) => from < to)
    .map(([from, to]) => ({ start: from, length: to - from }));
  const running = Math.max(end - origin - pauses.reduce((sum, { length }) => sum + length, 0), 1);
  const gap = running * PAUSE_SHARE;
  const width = running + gap * pauses.length;
  const at = (time) => {
    const passed = ({ start, length }) => Math.min(Math.max((time - start) / length, 0), 1);
    const saved = pauses.reduce((sum, pause) => sum + passed(pause) * (pause.length - gap), 0);
    return Math.min(Math.max((time - origin - saved) / width, 0), 1);
  };
  const ticks = roundSteps(running, 5).filter((value) => value <= running).map((value) => {
    const time = pauses.reduce((time, { start, length }) => (start < time ? time + length : time), origin + value);
    return { value, at: at(time) };
  });
  return { at, end, running, ticks, pauses: pauses.map(({ start, length }) => ({ from: at(start), to: at(start + length), length })) };
}

/** Round numbers from zero to at least `top`, in about `count` steps. */
export function roundSteps(top, count) {
  const power = 10 ** Math.floor(Math.log10(top / count));
  const size = [1, 2, 2.5, 5, 10].map((factor) => factor * power).find((size) => size * count >= top);
  return Array.from({ length: Math.ceil(top / size) + 1 }, (_, at) => at * size);
}
