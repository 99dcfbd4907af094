// One call that waits: what is asked, the controls that answer it, and then what became of it.

import { call, sleep } from "../api.js";
import { isAtWork, waitLabel } from "../calls.js";
import { fill, h } from "../dom.js";
import { dateTime } from "../format.js";
import { t } from "../i18n.js";
import { Problem, action } from "./action.js";
import { verdict } from "./call.js";
import { exact } from "./exact.js";
import { RETRY, disclosure } from "./panel.js";
import { schemaForm } from "./schema-form.js";
import { transcript } from "./transcript.js";
import { badge, code, explain, facts, notice, part, prose, runLink, time } from "./widgets.js";

const POLL = 1000;
/** The reasons for which a decision is refused because it has come too late. */
const TOO_LATE = ["ALREADY_DECIDED", "APPROVAL_EXPIRED", "NOT_PENDING"];

export class PendingCard {
  isFinished = false;
  #pending;
  #options;
  #isDecidedHere = false;
  #badge = h("span");
  #footer = h("footer.row");
  #problem = new Problem();
  /** Says that this person's decision did not count. It is never taken back. */
  #late = h("div");

  constructor(pending, options) {
    this.#pending = pending;
    this.#options = options;
    const { me, isInbox, signal } = options;
    const { tool, kind, agent, user, createTime, expireTime, rootRunId, runId } = pending;
    const [isQuestion, isInDoubt] = [kind === "PENDING_KIND_ANSWER", kind === "PENDING_KIND_UNKNOWN_OUTCOME"];
    const asked = isQuestion ? questionOf(pending) : null;
    this.element = h("article.pending", { "aria-label": tool, tabindex: -1 },
      h("header",
        h("h2", code(tool)),
        fill(this.#badge, badge(waitLabel(pending), "warn")),
        h("span.aside", time(createTime), isInbox && me.mayRead(user) && runLink(rootRunId || runId, t`Open the run`))),
      asked ? prose(asked.question) : [
        h("p.faint", pending.reason && [explain({ message: pending.reason }), " "],
          isInDoubt && t`Reins will not send it again. Check the other system, then say what happened.`),
        exact(pending.arguments),
      ],
      facts([
        [t`Agent`, agent],
        [t`For`, user],
        [t`Decided by role`, pending.approverRole],
        [t`Expires`, expireTime && time(expireTime)],
        [t`Idempotency key`, isInDoubt && code(pending.idempotencyKey)],
      ]),
      isInbox && disclosure(t`What led to this`, (stop) => background(pending, stop), signal),
      fill(this.#footer, pending.mayComplete ? this.#controls(asked) : h("p.faint", whoMay(pending))),
      this.#problem.element,
      this.#late);
  }

  /** Unless the person has decided the call on this card, they may still be about to click on it. */
  get mustStay() {
    return !this.#isDecidedHere;
  }

  /** Puts what became of the call in place of the controls, at the same height. */
  finish() {
    if (this.isFinished) return;
    this.isFinished = true;
    this.#problem.clear();
    for (const place of [this.#footer, this.element.firstChild]) place.style.minHeight = `${place.offsetHeight}px`;
    if (this.#footer.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    this.element.classList.add("finished");
    fill(this.#badge, badge(t`No longer waits`));
    fill(this.#footer).role = "status";
    this.#followOutcome();
  }

  async #followOutcome() {
    const [{ runId, callId }, { signal }] = [this.#pending, this.#options];
    do {
      try {
        const { call: summary } = await call("RunService/GetCall", { runId, callId }, signal);
        fill(this.#footer, verdict(summary));
        if (!isAtWork(summary)) return;
        await sleep(POLL, signal);
      } catch (error) {
        signal.throwIfAborted();
        fill(this.#footer, h("p.faint", t`What became of it could not be read.`, " ", explain(error)));
        if (!error.isTransient) return;
        await sleep(RETRY, signal);
      }
    } while (this.element.isConnected);
  }

  #controls(asked) {
    const { kind, consent, resolveAfterTime } = this.#pending;
    const note = (prompt) => h("input", { "aria-label": prompt, placeholder: prompt, autocomplete: "off" });
    if (kind === "PENDING_KIND_APPROVAL") {
      const comment = note(t`Comment (the model reads it after a denial)`);
      const decide = (decision) => ["DecideCall", () => ({ decision, comment: comment.value })];
      return [
        comment,
        this.#button("button.final", t`Deny`, ...decide("DECISION_DENY"), t`Your denial came too late. The call had been approved, so the write goes ahead.`),
        this.#button("button.final.primary", t`Approve`, ...decide("DECISION_APPROVE"), t`Your approval came too late. The call had been denied, and does not run.`),
      ];
    }
    if (kind === "PENDING_KIND_UNKNOWN_OUTCOME") {
      const output = note(t`What to tell the model, such as the id of what was created`);
      const resolve = (label, resolution) => this.#button("button.final", label, "ResolveCall", () => ({ resolution, output: output.value }), t`Someone has already said the opposite, and that stands.`);
      const buttons = [resolve(t`It did not happen`, "RESOLUTION_FAILED"), resolve(t`It happened`, "RESOLUTION_SUCCEEDED")];
      return [output, buttons, holdUntil(resolveAfterTime, buttons)];
    }
    if (kind === "PENDING_KIND_CONSENT") return h("p.faint", t`Give your consent with ${code(`reins grants add ${consent.resource}`)}.`);
    if (!asked) return h("p.faint", t`The application that started the run gives its result.`);

    const answer = (selector, label, text) => this.#button(selector, label, "CompleteCall", () => ({ answer: text() }), t`It had already been given another answer.`);
    if (asked.choices?.length > 0) return asked.choices.map((choice) => answer("button.final.choice", choice, () => choice));
    const form = asked.schema?.properties && schemaForm(asked.schema);
    const text = form ? form.element : note(t`Your answer`);
    const button = answer("button.primary", t`Answer`, () => (form ? form.json() : text.value));
    text.addEventListener("keydown", ({ key, isComposing }) => key === "Enter" && !isComposing && button.click());
    return [text, button];
  }

  /** `conflict` is what it means if the opposite has been decided already. */
  #button(selector, label, method, request, conflict) {
    const { runId, callId } = this.#pending;
    return action(selector, label, async () => {
      const fields = request();
      if (fields.answer?.trim() === "") throw new Error(t`Write an answer first.`);
      try {
        await call(`RunService/${method}`, { runId, callId, ...fields });
        this.#isDecidedHere = true;
      } catch (error) {
        // If only the answer was lost, the card may say by now what became of the call.
        if (this.isFinished && error.isTransient) return;
        if (!TOO_LATE.includes(error.reason)) throw error;
        const meaning = error.reason === "ALREADY_DECIDED" ? conflict : t`That came too late, and did not count.`;
        fill(this.#late, notice("bad", h("strong", meaning)));
      }
      this.finish();
      // The decision stands, even if the page cannot be brought up to date now.
      await this.#options.onCompleted().catch(() => {});
    }, this.#problem);
  }
}

function whoMay({ kind, user, approverRole, otherApprover }) {
  if (!["PENDING_KIND_APPROVAL", "PENDING_KIND_UNKNOWN_OUTCOME"].includes(kind)) return t`Only ${user} can complete this.`;
  const role = code(approverRole || "approver");
  return otherApprover ? t`Someone other than ${user}, with the role ${role}, decides this.` : t`Someone with the role ${role} decides this.`;
}

/** Keeps the buttons off while the write may still land, and says so for as long. */
function holdUntil(deadline, buttons) {
  const wait = Date.parse(deadline) - Date.now();
  if (!(wait > 0)) return null;
  const reason = h("p.faint.whole-line", t`The write may still land until ${dateTime(deadline)}.`);
  buttons.forEach((button) => (button.disabled = true));
  setTimeout(() => {
    buttons.forEach((button) => (button.disabled = false));
    reason.style.visibility = "hidden";
  }, wait);
  return reason;
}

/** The arguments of `ask_user`, unless a filter has left them unreadable. */
function questionOf(pending) {
  try {
    return JSON.parse(pending.arguments);
  } catch {
    return { question: pending.arguments };
  }
}

async function background({ runId, callId }, signal) {
  const [messages, lookups] = [[], []];
  let pageToken = "";
  do {
    const page = await call("RunService/ListCallMessages", { runId, callId, pageToken }, signal);
    messages.push(...page.messages);
    lookups.push(...page.lookups);
    pageToken = page.nextPageToken;
  } while (pageToken);
  return [
    messages.length > 0 ? transcript(messages, runId, signal) : h("p.faint", t`The tool was called by itself, with no conversation.`),
    lookups.map((lookup) => part(t`The rules looked up ${code(`${lookup.tool} ${lookup.arguments}`)}`, exact(lookup.output))),
  ];
}
