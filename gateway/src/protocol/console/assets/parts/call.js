// One call on a line: what happened to it, who had a part in that, and why.

import { call, sleep } from "../api.js";
import { describeCall, isAtWork } from "../calls.js";
import { fill, h } from "../dom.js";
import { t } from "../i18n.js";
import { hasEnded } from "../journal.js";
import { panel } from "./panel.js";
import { badge, code, runLink } from "./widgets.js";

const POLL = 1000;
/** For what waits for a person. */
const SLOW_POLL = 5000;

export function verdict(summary) {
  const { label, tone, details, reason } = describeCall(summary);
  return [badge(label, tone), details.map((text) => h("span.faint", text)), reason && h("bdi.reason", reason)];
}

/**
 * The calls of its child run stand below it, since a write among them may be what matters. A call that
 * was deferred has the state of the run as which it waits.
 */
export function callLine(summary, signal) {
  const { tool, childRunId, deferredRunId, replayedFrom } = summary;
  const own = h("div.row", code(tool), verdict(summary), replayedFrom && runLink(replayedFrom, t`Where it was sent`));
  const line = h("div.call", own);
  if (!childRunId && !deferredRunId) return line;
  const below = panel(async (stop) => {
    const run = await call("RunService/GetRun", { runId: childRunId || deferredRunId }, stop).then(({ run }) => run, (error) => {
      // A child is announced just before it is created, and its creation may fail.
      if (error.code !== "not_found") throw error;
    });
    const mayChange = deferredRunId ? run && !hasEnded(run) : isAtWork(summary);
    if (mayChange) sleep(deferredRunId ? SLOW_POLL : POLL, stop).then(() => line.isConnected && below.refresh());
    if (childRunId) return run?.calls.map((inner) => callLine(inner, stop));
    if (run && run.state !== "RUN_STATE_WAITING") fill(own, code(tool), verdict(run.calls[0]));
    return null;
  }, signal);
  below.refresh();
  line.append(below.element);
  return line;
}
