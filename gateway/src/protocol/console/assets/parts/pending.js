// Calls that wait for a person: the live list of them, and the card on which one is decided.

import { call, coalesce, follow } from "../api.js";
import { h, reconcile } from "../dom.js";
import { ago, dateTime } from "../format.js";
import { action, badge, exact, explain, facts, runLink, time } from "./widgets.js";

const SHOWN = 100;

/** The oldest calls that are the user's own or theirs to decide. Announces `change`. */
export class Inbox extends EventTarget {
  calls = [];
  hasMore = false;

  constructor(signal) {
    super();
    this.refresh = coalesce(async () => {
      const page = await call("RunService/ListPendingCalls", { pageSize: SHOWN }, signal);
      this.calls = page.pendingCalls;
      this.hasMore = page.nextPageToken !== "";
      this.dispatchEvent(new Event("change"));
    });
    // The stream only says when to read the list. Errors are for the inbox page to report.
    const update = () => void this.refresh().catch(() => {});
    const open = () => {
      update();
      return ["RunService/WatchPendingCalls", {}];
    };
    // Only a refusal ends it, since an inbox that silently stood still would look empty.
    follow(open, update, signal, ({ code }) => code !== "unauthenticated" && code !== "permission_denied").catch(() => {});
  }

  get countText() {
    return `${this.calls.length}${this.hasMore ? "+" : ""}`;
  }
}

/**
 * A list of cards. Those that stay are not drawn again, so a comment in progress is kept. `hasLink`
 * says whether a call's card leads to its run.
 */
export function pendingList(onSettled, hasLink = () => false) {
  const element = h("div.pending-list");
  let cards = new Map();
  const show = (calls) => {
    cards = new Map(calls.map((pending) => {
      const key = [pending.runId, pending.callId, pending.kind].join(" ");
      return [key, cards.get(key) ?? pendingCard(pending, onSettled, hasLink(pending))];
    }));
    reconcile(element, [...cards.values()]);
  };
  return { element, show };
}

const FOR_OWN_USER = {
  PENDING_KIND_RESULT: "Waits for the application",
  PENDING_KIND_ANSWER: "Waits for the user's answer",
  PENDING_KIND_CONSENT: "Waits for the user's consent",
};

/** A call that only the run's own client completes. */
function ownUsersCard(pending, hasLink) {
  return h("article.pending", { "aria-label": pending.tool },
    h("header",
      h("h2", h("code", pending.tool)),
      badge(FOR_OWN_USER[pending.kind], "warn"),
      h("span.aside", time(pending.createTime), hasLink && runLink(pending.rootRunId, "Open the run"))),
    exact(pending.arguments),
    facts([["Agent", pending.agent], ["For", pending.user], ["Expires", ago(pending.expireTime)]]));
}

function pendingCard(pending, onSettled, hasLink) {
  if (pending.kind in FOR_OWN_USER) return ownUsersCard(pending, hasLink);
  const { runId, callId, tool, resolveAfterTime } = pending;
  const isApproval = pending.kind === "PENDING_KIND_APPROVAL";
  const prompt = isApproval ? "Comment (the model reads it after a denial)" : "What to tell the model, such as the id of what was created";
  const note = h("input", { "aria-label": prompt, placeholder: prompt, autocomplete: "off" });
  const complete = (method, request) => async () => {
    await call(`RunService/${method}`, { runId, callId, ...request() });
    await onSettled();
  };
  const decide = (decision) => complete("DecideCall", () => ({ decision, comment: note.value }));
  const resolve = (resolution) => complete("ResolveCall", () => ({ resolution, output: note.value }));

  return h("article.pending", { "aria-label": tool },
    h("header",
      h("h2", h("code", tool)),
      isApproval ? badge("Needs approval", "warn") : badge("Outcome unknown", "bad"),
      h("span.aside", time(pending.createTime), hasLink && runLink(pending.rootRunId || runId, "Open the run"))),
    h("p", pending.reason && [explain({ message: pending.reason }), " "],
      !isApproval && "Reins will not send it again. Check the other system, then say what happened."),
    exact(pending.arguments),
    facts([
      ["Agent", pending.agent],
      ["For", pending.user],
      ["Decided by role", pending.approverRole],
      ["Expires", pending.expireTime && ago(pending.expireTime)],
      ["Can be resolved from", Date.parse(resolveAfterTime) > Date.now() && dateTime(resolveAfterTime)],
      ["Idempotency key", !isApproval && pending.idempotencyKey && h("code", pending.idempotencyKey)],
    ]),
    h("footer.row", note, isApproval
      ? [action("button", "Deny", decide("DECISION_DENY")), action("button.primary", "Approve", decide("DECISION_APPROVE"))]
      : [action("button", "It did not happen", resolve("RESOLUTION_FAILED")), action("button", "It happened", resolve("RESOLUTION_SUCCEEDED"))]));
}
