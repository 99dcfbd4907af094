// The turns of a conversation, with the means to edit one, to ask anew, and to go between its versions.

import { call, coalesce, sleep } from "../api.js";
import { fill, h, reconcile } from "../dom.js";
import { t } from "../i18n.js";
import { Journal, hasEnded } from "../journal.js";
import { Problem, action } from "./action.js";
import { callLine } from "./call.js";
import { RETRY, loading } from "./panel.js";
import { transcript } from "./transcript.js";
import { Turn } from "./turn.js";

const TURNS_AT_ONCE = 20;
/** How many runs of other branches are looked through for writes. */
const MOST_ELSEWHERE = 50;

/** Announces `change` when a run changes, and `ended` when one that it follows ends. */
export class ChatLog extends EventTarget {
  element = h("div.log", { role: "log", "aria-label": t`Conversation` });
  draw = coalesce(() => this.#draw());
  #conversation;
  #options;
  /** `{ journal, turn }` by the id of the run. */
  #turns = new Map();
  #shown = [];
  #first = null;
  #isFollowing = false;
  #earlier = h("button.small.earlier", { onclick: () => this.#showEarlier() });

  /** `addressOf` gives the chat's address with more of a query. */
  constructor(conversation, options) {
    super();
    this.#conversation = conversation;
    this.#options = options;
  }

  get lastRun() {
    return this.#runs.findLast((run) => run.agent);
  }

  /** The last turn of an agent, if it has not ended. */
  get openRun() {
    return this.lastRun && !hasEnded(this.lastRun) ? this.lastRun : null;
  }

  get isEditing() {
    return this.element.querySelector(".editor") !== null;
  }

  get #runs() {
    return this.#shown.filter(({ isGone }) => !isGone).map(({ journal }) => journal.run ?? this.#conversation.runs.get(journal.id)).filter(Boolean);
  }

  #showEarlier() {
    this.#first = Math.max(this.#first - TURNS_AT_ONCE, 0);
    this.draw();
  }

  async #draw() {
    const { turns } = this.#conversation;
    this.#first ??= Math.max(turns.length - TURNS_AT_ONCE, 0);
    this.#shown = turns.slice(this.#first).map((id) => this.#turns.get(id) ?? this.#add(id));
    fill(this.#earlier, t`Show earlier turns (${this.#first})`).hidden = this.#first === 0;
    reconcile(this.element, [turns.length === 0 ? this.#options.welcome : this.#earlier, ...this.#shown.map(({ turn }) => turn.element)]);
    this.#followNext();
    await Promise.all(this.#shown.map((entry) => this.#load(entry)));
    this.#followNext();
  }

  #add(id) {
    const journal = new Journal(id, this.#options.signal);
    journal.addEventListener("change", () => this.dispatchEvent(new Event("change")));
    const entry = { journal, turn: new Turn(journal, this.#options), refusal: new Problem(), elsewhere: h("div") };
    entry.turn.element.append(entry.elsewhere);
    // A fork is refused while a turn is unfinished.
    this.addEventListener("ended", () => entry.refusal.clear());
    this.#turns.set(id, entry);
    return entry;
  }

  async #load(entry) {
    const [{ journal, turn }, { signal }] = [entry, this.#options];
    this.#offerVersions(entry);
    if (entry.isGone || (journal.ending && journal.run && hasEnded(journal.run))) return;
    try {
      await journal.load();
      turn.problem.clear();
      turn.draw();
    } catch (error) {
      signal.throwIfAborted();
      const stored = this.#conversation.stored.get(journal.id);
      entry.isGone = error.code === "not_found" && Boolean(stored);
      // A conversation is kept for longer than its runs.
      if (entry.isGone) fill(turn.element, transcript(stored, "", signal));
      else turn.problem.show(error);
      if (error.isTransient) sleep(RETRY, signal).then(this.draw);
    }
  }

  /**
   * Turns are followed one at a time, as they run. A stream for each would use up the browser's six
   * connections, and leave none for the approval that they all wait for.
   */
  #followNext() {
    const run = this.#runs.find((run) => !run.tool && !hasEnded(run));
    if (this.#isFollowing || !run) return;
    this.#isFollowing = true;
    const { journal, turn } = this.#turns.get(run.id);
    journal.watch().then(() => {
      this.#isFollowing = false;
      this.dispatchEvent(new Event("ended"));
      this.#followNext();
    }, (error) => {
      this.#isFollowing = false;
      if (!this.#options.signal.aborted) turn.problem.show(error);
    });
  }

  #offerVersions(entry) {
    const { journal, turn, refusal } = entry;
    const { branches, index } = this.#conversation.versionsOf(journal.id);
    if (entry.versions === branches.length) return;
    entry.versions = branches.length;
    const go = (at, label, sign) => branches[at] && h("a.version", { href: this.#options.addressOf({ branch: branches[at] }), "aria-label": label }, sign);
    const requestId = crypto.randomUUID();
    const regenerate = () => this.#fork({ runId: journal.id, requestId, input: allSaid(journal) === journal.run.input ? "" : allSaid(journal) });
    fill(turn.controls,
      branches.length > 1 && h("span.row", go(index - 1, t`Previous version`, "‹"), t`Version ${index + 1} of ${branches.length}`, go(index + 1, t`Next version`, "›")),
      h("button.quiet", { onclick: () => this.#edit(entry) }, t`Edit`),
      action("button.quiet", t`Regenerate`, regenerate, refusal));
    if (branches.length > 1) fill(entry.elsewhere, loading((stop) => this.#writesElsewhere(journal.id, stop), this.#options.signal));
  }

  /** The world does not fork, so a version says what the others have done to it. */
  async #writesElsewhere(id, signal) {
    const runs = await Promise.all(this.#conversation.elsewhere(id).slice(-MOST_ELSEWHERE).map((runId) => call("RunService/GetRun", { runId }, signal)));
    const writes = runs.flatMap(({ run }) => run.calls).filter(({ sends, childRunId }) => sends > 0 || childRunId);
    return writes.length > 0 && h("div.transcript", h("p.faint", t`Done in other versions, and not undone:`), writes.map((it) => callLine(it, signal)));
  }

  #edit({ journal, turn, refusal }) {
    if (turn.element.querySelector(".editor")) return;
    const text = h("textarea", { "aria-label": t`Edited message` }, allSaid(journal));
    let requestId = crypto.randomUUID();
    text.addEventListener("input", () => (requestId = crypto.randomUUID()));
    const discard = () => {
      editor.remove();
      turn.controls.querySelector("button").focus();
    };
    const submit = async () => {
      if (text.value.trim() === "") throw new Error(t`Write a message first.`);
      await this.#fork({ runId: journal.id, input: text.value, requestId });
    };
    refusal.element.remove();
    const editor = h("div.editor", text,
      h("small", t`A new version undoes nothing that this one has done.`),
      h("div.row", h("button", { onclick: discard }, t`Cancel`), action("button.primary", t`Send as a new version`, submit, refusal)));
    turn.element.prepend(editor);
    text.focus();
  }

  async #fork(request) {
    const { run } = await call("RunService/ForkRun", request);
    location.hash = this.#options.addressOf({ branch: run.branch });
  }
}

/** A turn's message, with those that were sent while it worked. A new version begins with all of them. */
const allSaid = ({ run, events }) => [run.input, ...events.flatMap(({ messageReceived }) => messageReceived?.message.text ?? [])].join("\n\n");
