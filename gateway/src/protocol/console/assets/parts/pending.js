// A list of calls that wait. No card leaves it by itself while another waits, so none moves under the pointer.

import { h, reconcile } from "../dom.js";
import { PendingCard } from "./pending-card.js";

export class PendingList {
  element = h("div.pending-list");
  #cards = new Map();
  #options;

  /**
   * `onCompleted` is awaited after each decision. With `isInbox`, a card tells what led to its call, and
   * stays until `removeFinished`. Elsewhere, one that was decided here goes once nothing waits.
   */
  constructor(options) {
    this.#options = options;
  }

  get hasFinished() {
    return [...this.#cards.values()].some((card) => card.isFinished);
  }

  show(calls) {
    const waiting = new Map(calls.map((pending) => [[pending.runId, pending.callId, pending.kind, pending.createTime].join(" "), pending]));
    for (const [key, card] of this.#cards) if (!waiting.has(key)) card.finish();
    for (const [key, pending] of waiting) if (!this.#cards.has(key)) this.#cards.set(key, new PendingCard(pending, this.#options));
    this.#keep((card) => this.#options.isInbox || calls.length > 0 || card.mustStay);
  }

  removeFinished() {
    this.#keep((card) => !card.isFinished);
  }

  #keep(stays) {
    const removed = [...this.#cards].filter(([, card]) => !stays(card));
    const hadFocus = removed.some(([, card]) => card.element.contains(document.activeElement));
    removed.forEach(([key]) => this.#cards.delete(key));
    reconcile(this.element, [...this.#cards.values()].map((card) => card.element));
    // The keyboard goes on from here, and not from the top of the page.
    if (hadFocus) Object.assign(this.element.parentElement, { tabIndex: -1 }).focus({ preventScroll: true });
  }
}
