// A run's events as they arrive, and those of its children.

import { all, call, coalesce, follow, sleep } from "./api.js";

const FINAL = ["RUN_STATE_SUCCEEDED", "RUN_STATE_FAILED", "RUN_STATE_CANCELLED"];
const CHILD_POLL = 700;

export const hasEnded = (run) => FINAL.includes(run.state);

/** The name of what an event holds, such as `modelReplied`. */
export const kindOf = (event) => Object.keys(event).find((key) => key !== "sequence" && key !== "time");

export class Journal {
  events = [];
  /** The journals of child runs, by id. */
  children = new Map();
  /** The reply that the model is writing. */
  partial = null;

  constructor(id) {
    this.id = id;
  }

  get ending() {
    return this.events.at(-1)?.runEnded;
  }

  add(event) {
    if (event.sequence <= this.events.length) return;
    this.events.push(event);
    this.id ??= event.runAccepted.runId;
    if (event.modelReplied || event.runEnded) this.partial = null;
    const childId = event.childStarted?.runId;
    if (childId) this.children.set(childId, new Journal(childId));
  }

  /** Reads what is new in every descendant that has not ended. */
  async readChildren(signal) {
    await Promise.all([...this.children.values()].map(async (child) => {
      if (!child.ending) {
        const events = await all("RunService/ListRunEvents", "events", { runId: child.id }, signal).catch((error) => {
          // A child is announced just before it is created, and its creation may fail.
          if (error.code === "not_found") return [];
          throw error;
        });
        events.forEach((event) => child.add(event));
      }
      await child.readChildren(signal);
    }));
  }
}

/** A run and its journal, kept current. Announces `change`. */
export class LiveRun extends EventTarget {
  #signal;

  /** Without a `run`, call `start`. */
  constructor(run, signal) {
    super();
    this.run = run;
    this.journal = new Journal(run?.id);
    this.#signal = signal;
    this.refresh = coalesce(async () => {
      this.run = (await call("RunService/GetRun", { runId: this.journal.id }, signal)).run;
      this.#changed();
    });
  }

  /** Starts a run and follows it. The request's id makes it safe to send again. */
  start(spec) {
    const request = { spec, requestId: crypto.randomUUID() };
    return this.#follow(() => (this.journal.id ? this.#resume() : ["RunService/StreamRun", request]));
  }

  /** Follows the run to its end. */
  watch() {
    return this.#follow(() => this.#resume());
  }

  /**
   * Follows the run and its children. They are polled, since a run may have more children than a
   * browser has connections.
   */
  async watchWithChildren() {
    const watching = this.watch();
    for (let read = 0; ; ) {
      await Promise.race([watching, sleep(CHILD_POLL, this.#signal)]);
      const { events, ending } = this.journal;
      if (!ending && events.length === read && this.run.state === "RUN_STATE_WAITING") continue;
      try {
        const length = events.length;
        await this.journal.readChildren(this.#signal);
        read = length;
        this.#changed();
        if (ending) return watching;
      } catch (error) {
        if (!error.isTransient) throw error;
        await sleep(CHILD_POLL, this.#signal);
      }
    }
  }

  #resume() {
    // A new stream sends the reply that is being written from its start.
    if (this.journal.partial) this.journal.partial.isStale = true;
    this.refresh().catch(() => {});
    return ["RunService/WatchRun", { runId: this.journal.id, afterSequence: this.journal.events.length }];
  }

  async #follow(open) {
    const { journal } = this;
    await follow(open, ({ event, delta }) => {
      if (event) journal.add(event);
      if (delta) {
        const { step, attempt, text, isStale } = journal.partial ?? {};
        const continues = step === delta.step && attempt === delta.attempt && !isStale;
        journal.partial = { ...delta, text: (continues ? text : "") + delta.text };
      }
      // A refresh that fails is made good by the next event, a reconnection or the end.
      if (event?.sequence > (this.run?.lastSequence ?? 0)) this.refresh().catch(() => {});
      this.#changed();
      return Boolean(journal.ending);
    }, this.#signal);
    if (!this.run || !hasEnded(this.run)) await this.refresh();
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}
