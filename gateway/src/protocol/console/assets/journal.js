// A run and its events as they arrive, with those of its children.

import { all, call, coalesce, follow, sleep } from "./api.js";

const FINAL = ["RUN_STATE_SUCCEEDED", "RUN_STATE_FAILED", "RUN_STATE_CANCELLED"];
const CHILD_POLL = 700;
/** Enough events to fill a screen. The rest of a long run's past is announced once it is all there. */
const FIRST_EVENTS = 200;

export const hasEnded = (run) => FINAL.includes(run.state);

/** The name of what an event holds, such as `modelReplied`. */
export const kindOf = (event) => Object.keys(event).find((key) => key !== "sequence" && key !== "time");

/** Announces `change`. */
export class Journal extends EventTarget {
  /** The run as the runtime sums it up, or null until it has been read. */
  run = null;
  events = [];
  /** The journals of child runs, by id. */
  children = new Map();
  /** The reply that the model is writing, or was when the run stopped. */
  partial = null;
  /** The model's reasoning by step. Only those who watch a step get it. */
  reasoning = new Map();
  #signal;

  constructor(id, signal) {
    super();
    this.id = id;
    this.#signal = signal;
    this.refresh = coalesce(async () => {
      this.run = (await call("RunService/GetRun", { runId: id }, signal)).run;
      this.#changed();
    });
  }

  get ending() {
    return this.events.at(-1)?.runEnded;
  }

  /** Reads the run and its events as they stand. */
  async load() {
    await this.refresh();
    if (this.events.length >= this.run.lastSequence) return;
    for (const event of await all("RunService/ListRunEvents", "events", { runId: this.id }, this.#signal)) this.#add(event);
    this.#changed();
  }

  /** Follows the run to its end. */
  async watch() {
    if (!this.ending) await follow(() => this.#resume(), (update) => this.#receive(update), this.#signal);
    while (!this.run || !hasEnded(this.run)) await this.#despiteOutage(this.refresh());
  }

  /**
   * Follows the run and its children. They are polled, since a run may have more children than a
   * browser has connections.
   */
  async watchWithChildren() {
    const watching = this.watch();
    for (let read = 0; ; ) {
      await Promise.race([watching, sleep(CHILD_POLL, this.#signal)]);
      const { events: { length }, ending } = this;
      if (!ending && length === read && this.run.state === "RUN_STATE_WAITING") continue;
      if (!await this.#despiteOutage(this.#loadChildren())) continue;
      read = length;
      this.#changed();
      if (ending) return watching;
    }
  }

  /** Says whether `work` succeeded. After an error that may pass, it waits a moment. */
  async #despiteOutage(work) {
    try {
      await work;
      return true;
    } catch (error) {
      if (!error.isTransient) throw error;
      await sleep(CHILD_POLL, this.#signal);
      return false;
    }
  }

  async #loadChildren() {
    await Promise.all([...this.children.values()].map(async (child) => {
      if (!child.ending || !hasEnded(child.run)) {
        await child.load().catch((error) => {
          // A child is announced just before it is created, and its creation may fail.
          if (error.code !== "not_found") throw error;
        });
      }
      await child.#loadChildren();
    }));
  }

  #resume() {
    // A new stream sends the reply that is being written from its start.
    for (const text of [this.partial, ...this.reasoning.values()]) if (text) text.isStale = true;
    if (!this.run || !hasEnded(this.run)) this.refresh().catch(() => {});
    return ["RunService/WatchRun", { runId: this.id, afterSequence: this.events.length }];
  }

  #receive({ event, delta, reasoning }) {
    if (event) this.#add(event);
    if (delta) this.partial = extended(this.partial, delta);
    if (reasoning) this.reasoning.set(reasoning.step, extended(this.reasoning.get(reasoning.step), reasoning));
    // A refresh that fails is made good by the next event, a reconnection or the end.
    if (event?.sequence > (this.run?.lastSequence ?? 0)) this.refresh().catch(() => {});
    const { length } = this.events;
    if (length <= FIRST_EVENTS || length >= (this.run?.lastSequence ?? 0)) this.#changed();
    return Boolean(this.ending);
  }

  #add(event) {
    if (event.sequence <= this.events.length) return;
    this.events.push(event);
    if (event.modelReplied) this.partial = null;
    const childId = event.childStarted?.runId;
    if (childId) this.children.set(childId, new Journal(childId, this.#signal));
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}

function extended(before, delta) {
  const continues = before?.step === delta.step && before.attempt === delta.attempt && !before.isStale;
  return { ...delta, text: (continues ? before.text : "") + delta.text };
}
