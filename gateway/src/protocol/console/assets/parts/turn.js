// One run as a turn of a chat, kept current.

import { call } from "../api.js";
import { fill, h, oncePerFrame, reconcile } from "../dom.js";
import { duration, runningTime, tokens, words } from "../format.js";
import { t } from "../i18n.js";
import { hasEnded } from "../journal.js";
import { markdown } from "../markdown.js";
import { Problem, action } from "./action.js";
import { attachmentList } from "./attachments.js";
import { callLine } from "./call.js";
import { feedback } from "./feedback.js";
import { PendingList } from "./pending.js";
import { answer, passage, question } from "./transcript.js";
import { badge, explain, notice, prose, runLink, toneOf, warnings } from "./widgets.js";

/** A longer reply is plain text until it is whole, since it is read anew for each piece. */
const MOST_RENDERED_LIVE = 20_000;

export class Turn {
  /** For an error in following the run. */
  problem = new Problem();
  /** For what the page offers once the run has ended, such as editing. */
  controls = h("span.row");
  #journal;
  #signal;
  #pending;
  #body = h("div.transcript");
  #ending = h("div.panel");
  #footer = h("footer.row");
  /** The body's elements by what they show. One is made anew only when that changes. */
  #elements = new Map();
  #reasoning = new Map();
  #partial = markdown("");
  #drawnState = null;

  constructor(journal, { me, signal }) {
    this.#journal = journal;
    this.#signal = signal;
    this.#pending = new PendingList({ me, signal, onCompleted: journal.refresh });
    this.element = h("article.turn", this.#body, this.#pending.element, this.#ending, this.problem.element, this.#footer);
    journal.addEventListener("change", oncePerFrame(() => this.draw()));
  }

  draw() {
    const { run, events } = this.#journal;
    if (!run || events.length === 0) return;
    this.#elements = new Map(this.#entries().map(([key, make]) => [key, this.#elements.get(key) ?? make()]));
    reconcile(this.#body, [...this.#elements.values()]);
    this.#pending.show(run.pendingCalls);
    const state = `${run.state} ${run.warnings.length}`;
    if (this.#drawnState === state) return;
    this.#drawnState = state;
    const hadFocus = this.#footer.contains(document.activeElement);
    // A single call's error is the reason on its line.
    const error = run.error && !run.tool && notice(run.state === "RUN_STATE_FAILED" ? "bad" : "warn", explain({ message: run.error }));
    const sources = hasEnded(run) && run.sources.length > 0 && h("details.sources", h("summary", t`${run.sources.length} source{s}`), run.sources.map((it) => passage(it)));
    fill(this.#ending, error, warnings(run.warnings), sources);
    fill(this.#footer, hasEnded(run) ? this.#summary(run) : this.#progress(run));
    if (hadFocus) this.#footer.querySelector("a").focus();
  }

  /** Pairs of a key and a function that makes the element. */
  #entries() {
    const { id, run, events, partial, reasoning } = this.#journal;
    const summaries = new Map(run.calls.map((summary) => [summary.id, summary]));
    const entries = [];
    const think = (step) => reasoning.has(step) && entries.push([`reasoning ${step}`, this.#thoughts(step)]);
    let [said, steps] = ["", 0];
    for (const { sequence, runAccepted, modelReplied, messageReceived, callOpened, callFinished, handedOver, forked } of events) {
      const add = (make, key = sequence) => entries.push([key, make]);
      if (runAccepted?.author) add(() => answer({ text: runAccepted.spec.input, author: runAccepted.author }));
      else if (runAccepted && !run.tool) add(() => question({ text: runAccepted.spec.input, attachments: runAccepted.spec.attachments }, id, this.#signal));
      if (messageReceived) add(() => question(messageReceived.message, id, this.#signal));
      if (forked?.step > 1) add(() => h("p.faint", t`The steps before step ${forked.step} are the original's.`));
      if (handedOver && !handedOver.resumed) add(() => h("p.faint", t`Handed over to ${handedOver.agent}`));
      if (modelReplied) {
        think((steps = modelReplied.step));
        said = modelReplied.message?.text ?? "";
        if (said) add(() => answer(modelReplied.message));
      }
      const summary = summaries.get(callOpened?.callId);
      if (summary) add(() => callLine(summary, this.#signal), JSON.stringify(summary));
      if (callFinished?.attachments.length > 0) add(() => attachmentList(callFinished.attachments, id, this.#signal));
    }
    for (const step of reasoning.keys()) if (step > steps) think(step);
    if (partial?.text) entries.push(["partial", this.#growingReply(partial.text)]);
    // A plan's answer is no reply of the run's own model.
    if (run.output && !said && !run.tool && !events[0].runAccepted.author) entries.push(["output", () => answer({ text: run.output })]);
    return entries;
  }

  /** Blocks that have not changed stay as they are, with their focus and their selection. */
  #growingReply(text) {
    const blocks = [...(text.length > MOST_RENDERED_LIVE ? h("div", h("p", text)) : markdown(text)).children];
    const shown = this.#partial.children;
    reconcile(this.#partial, blocks.map((block, at) => (block.isEqualNode(shown[at] ?? null) ? shown[at] : block)));
    return () => h("div.answer", this.#partial);
  }

  /** The reasoning grows within one element, which so stays open or closed. */
  #thoughts(step) {
    if (!this.#reasoning.has(step)) this.#reasoning.set(step, prose(""));
    const text = fill(this.#reasoning.get(step), this.#journal.reasoning.get(step).text);
    return () => h("details.reasoning", h("summary", t`Reasoning`), text);
  }

  #progress(run) {
    const stop = () => call("RunService/CancelRun", { runId: run.id }).then(this.#journal.refresh);
    return [!run.tool && badge(words(run.state), toneOf(run.state)), runLink(run.id, t`Trace`), action("button.quiet", run.tool ? t`Withdraw` : t`Stop`, stop)];
  }

  #summary(run) {
    const figures = [t`${run.turns} step{s}`, t`${tokens(run.usage)} token{s}`, duration(runningTime(run))];
    return [runLink(run.id, t`Trace`), run.agent && [h("span.faint", figures.join(" · ")), this.controls, feedback(run)]];
  }
}
