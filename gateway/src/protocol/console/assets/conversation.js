// The turns on one branch of a conversation, and the other versions of each.

import { all, call } from "./api.js";
import { hasEnded } from "./journal.js";

const MAIN = "main";

export class Conversation {
  /** The conversation's runs on every branch, as a list shows them, by id. */
  runs = new Map();
  /** The branch's stored messages, by the id of their run. They outlast the run. */
  stored = new Map();
  /** Whether the user has gone on with another branch since this one was read. */
  hasMoved = false;
  #turns = new Set();
  #branches = [];
  #request;
  #signal;

  constructor(id, user, signal) {
    this.id = id;
    this.#request = { conversationId: id, user };
    this.#signal = signal;
  }

  /** The ids of the branch's runs, oldest first. */
  get turns() {
    return [...this.#turns].sort();
  }

  /** What a new turn must name in order to continue this branch. */
  get branchToContinue() {
    return this.branch === MAIN && !this.hasMoved && this.#branches.length === 0 ? "" : this.branch;
  }

  /** Without a `branch`, it is the one that the user last went on with. */
  async load(branch) {
    const request = { conversationId: this.id, branch };
    // Memory has a conversation only once its first turn has ended.
    const orNothing = (error) => {
      if (error.code !== "not_found" || branch) throw error;
    };
    const [found, messages = [], runs] = await Promise.all([
      call("ConversationService/GetConversation", request, this.#signal).catch(orNothing),
      all("ConversationService/ListConversationMessages", "messages", request, this.#signal).catch(orNothing),
      all("RunService/ListRuns", "runs", this.#request, this.#signal),
    ]);
    this.branch = branch || found?.conversation.branch || MAIN;
    this.#branches = found?.conversation.branches ?? [];
    this.stored = Map.groupBy(messages.filter(({ state }) => state === "RUN_STATE_UNSPECIFIED"), ({ runId }) => runId);
    this.#turns = new Set(this.stored.keys());
    const lastStored = this.turns.at(-1) ?? "";
    const isCurrent = !this.#branches.some(({ id, current }) => current && id !== this.branch);
    const wasForked = runs.some(isFork);
    // The turns that a fork left behind are not its own, also while memory has none of its turns.
    const start = runs.find((run) => isFork(run) && run.branch === this.branch)?.id ?? "";
    for (const run of runs.reverse()) {
      this.runs.set(run.id, run);
      const isUnstored = (run.id > lastStored && run.id >= start) || !hasEnded(run);
      if (!wasForked || (isUnstored && this.#isOnBranch(run, isCurrent))) this.#turns.add(run.id);
      // A fork that is still at work is not yet among memory's branches.
      if (!branch && isUnstored && isFork(run) && !run.aside && !hasEnded(run) && run.branch !== this.branch) return this.load(run.branch);
    }
    this.hasMoved = !isCurrent;
  }

  /** Looks for turns from elsewhere, such as another tab, and gives the runs that are new or have changed. */
  async poll() {
    const { runs } = await call("RunService/ListRuns", this.#request, this.#signal);
    const changed = runs.reverse().filter((run) => run.lastSequence > (this.runs.get(run.id)?.lastSequence ?? 0));
    changed.forEach((run) => this.add(run));
    return changed;
  }

  add(run) {
    const isNew = !this.runs.has(run.id);
    this.runs.set(run.id, run);
    if (!isNew) return;
    if (this.#isOnBranch(run, !this.hasMoved)) this.#turns.add(run.id);
    if (run.branch && !run.tool && !run.aside) this.hasMoved = run.branch !== this.branch;
  }

  /** The branch of each version of a turn, with the index of its own: the original, then its edits and new answers. */
  versionsOf(id) {
    const original = this.#originalOf(id);
    const forks = [...this.runs.values()].filter((run) => isFork(run) && (!run.aside || run.id === id) && this.#originalOf(run.id) === original);
    const home = this.#branches.find(({ sourceRunId }) => sourceRunId === original)?.parent;
    const branches = [id === original ? this.branch : home ?? (this.runs.get(original)?.branch || MAIN), ...forks.map((run) => run.branch)];
    return { branches, index: forks.findIndex((run) => run.id === id) + 1 };
  }

  /** The runs on other branches since the original of a turn. */
  elsewhere(id) {
    const original = this.#originalOf(id);
    return [...this.runs.keys()].filter((other) => other >= original && !this.#turns.has(other));
  }

  #originalOf(id) {
    return isFork(this.runs.get(id)) ? this.#originalOf(this.runs.get(id).sourceRunId) : id;
  }

  /** A turn that names no branch continues the current one, and a deferred call stays with its turn. */
  #isOnBranch(run, isCurrent) {
    if (run.tool) return this.#turns.has(run.sourceRunId);
    return run.branch ? run.branch === this.branch : isCurrent;
  }
}

const isFork = (run) => Boolean(run?.sourceRunId) && !run.tool;
