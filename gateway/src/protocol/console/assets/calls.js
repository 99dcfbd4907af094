// The words for a call. The runtime decides its state, and every page takes the words from here.

import { words } from "./format.js";
import { t } from "./i18n.js";

/** A label and a tone for each `CallState`. */
const STATES = {
  RUNNING: [t`Running`, "busy"],
  NEEDS_APPROVAL: [t`Needs approval`, "warn"],
  NEEDS_ANSWER: [t`Waits for the user's answer`, "warn"],
  NEEDS_RESULT: [t`Waits for the application`, "warn"],
  NEEDS_CONSENT: [t`Waits for the user's consent`, "warn"],
  CHILD_WAITING: [t`Its child run waits`, "warn"],
  IN_FLIGHT: [t`Sent, no answer yet`, "busy"],
  SETTLING: [t`Finding out whether it took effect`, "busy"],
  OUTCOME_UNKNOWN: [t`Outcome unknown`, "warn"],
  SUCCEEDED: [t`Succeeded`, "good"],
  FAILED: [t`Failed`, "bad"],
  INVALID: [t`Invalid, not run`, "bad"],
  DENIED: [t`Denied`, "warn"],
  REFUSED: [t`Refused by a rule`, "warn"],
  EXPIRED: [t`Expired unanswered`, "warn"],
  WITHDRAWN: [t`Withdrawn`, "plain"],
  UNANSWERED: [t`Unanswered`, "warn"],
  CANCELLED: [t`Cancelled`, "plain"],
  TOOK_EFFECT: [t`It took effect`, "good"],
  HAD_NO_EFFECT: [t`It had no effect`, "bad"],
  MAY_HAVE_TAKEN_EFFECT: [t`It may have taken effect`, "bad"],
  DEFERRED: [t`Submitted for approval`, "warn"],
  REPLAYED: [t`Not sent again`, "plain"],
  ANSWERED: [t`Answered`, "good"],
};

const STATE_OF_WAIT = {
  PENDING_KIND_APPROVAL: "NEEDS_APPROVAL",
  PENDING_KIND_UNKNOWN_OUTCOME: "OUTCOME_UNKNOWN",
  PENDING_KIND_RESULT: "NEEDS_RESULT",
  PENDING_KIND_ANSWER: "NEEDS_ANSWER",
  PENDING_KIND_CONSENT: "NEEDS_CONSENT",
};

/** What a pending call waits for. */
export const waitLabel = ({ kind }) => STATES[STATE_OF_WAIT[kind]]?.[0] ?? t`Waiting`;

export const approvedBy = (user) => (user ? t`Approved by ${user}` : t`Approved`);

/** Whether the call will soon change with nobody's help. */
export const isAtWork = (call) => describeCall(call).tone === "busy";

/** A `CallSummary` as what happened (`label`), a `tone`, who had a part in it (`details`) and why (`reason`). */
export function describeCall(call) {
  const { state, status, decidedBy, approved, resolvedBy, settledBy, sends, reason } = call;
  const name = state.replace("CALL_STATE_", "");
  // A runtime that is not Reins's own may give only the status.
  const [word, tone] = STATES[name] ?? (status === "CALL_STATUS_UNSPECIFIED" ? STATES.RUNNING : [words(status), "plain"]);
  const [refuser, witness] = [approved ? resolvedBy : decidedBy || resolvedBy, resolvedBy];
  const label = {
    DENIED: refuser && t`Denied by ${refuser}`,
    WITHDRAWN: refuser && t`Withdrawn by ${refuser}`,
    ANSWERED: witness && t`Answered by ${witness}`,
    TOOK_EFFECT: settledBy ? t`It took effect, as the read ${settledBy} found` : t`It took effect, says ${witness}`,
    HAD_NO_EFFECT: settledBy ? t`It had no effect, as the read ${settledBy} found` : t`It had no effect, says ${witness}`,
  }[name] || word;
  const details = [approved && approvedBy(decidedBy), sends > 1 && t`Sent ${sends} times`].filter(Boolean);
  return { label, tone, details, reason };
}
