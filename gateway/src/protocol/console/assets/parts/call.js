// One call on a line: what happened to it, who had a part in that, and why.

import { call, sleep } from "../api.js";
import { describeCall, isAtWork } from "../calls.js";
import { h } from "../dom.js";
import { t } from "../i18n.js";
import { panel } from "./panel.js";
import { badge, code, runLink } from "./widgets.js";

const POLL = 1000;

export function verdict(summary) {
  const { label, tone, details, reason } = describeCall(summary);
  return [badge(label, tone), details.map((text) => h("span.faint", text)), reason && h("bdi.reason", reason)];
}

/** The calls of its child run stand below it, since a write among them may be what matters. */
export function callLine(summary, signal) {
  const { tool, childRunId, replayedFrom } = summary;
  const line = h("div.call", h("div.row", code(tool), verdict(summary), replayedFrom && runLink(replayedFrom, t`Where it was sent`)));
  if (!childRunId) return line;
  const children = panel(async (stop) => {
    const run = await call("RunService/GetRun", { runId: childRunId }, stop).then(({ run }) => run, (error) => {
      // A child is announced just before it is created, and its creation may fail.
      if (error.code !== "not_found") throw error;
    });
    if (isAtWork(summary)) sleep(POLL, stop).then(() => line.isConnected && children.refresh());
    return run?.calls.map((inner) => callLine(inner, stop));
  }, signal);
  children.refresh();
  line.append(children.element);
  return line;
}
