// The calls that wait for a person, kept current for as long as someone is signed in.

import { call, coalesce, follow } from "./api.js";

const PAGE = 100;
/** The stream follows only this many. */
const MOST = 1000;
const RETRY = 2000;

/** The oldest calls that are the user's own or theirs to decide. Announces `change`. */
export class Inbox extends EventTarget {
  /** It is null until the list has been read. */
  calls = null;
  hasMore = false;
  /** Why the list could not be read the last time. */
  error = null;
  #size = PAGE;
  #signal;
  #retry = null;

  constructor(signal) {
    super();
    this.#signal = signal;
    this.refresh = coalesce(() => this.#read());
    // The stream only says when to read the list.
    const update = () => void this.refresh();
    const open = () => {
      update();
      return ["RunService/WatchPendingCalls", {}];
    };
    // Only a refusal ends it, since an inbox that silently stood still would look empty.
    follow(open, update, signal, (error) => !isRefusal(error)).catch(() => {});
  }

  get countText() {
    if (this.error) return "?";
    return this.calls?.length > 0 ? `${this.calls.length}${this.hasMore ? "+" : ""}` : "";
  }

  get canShowMore() {
    return this.hasMore && this.calls.length < MOST;
  }

  showMore() {
    this.#size = Math.min(this.#size + PAGE, MOST);
    return this.refresh();
  }

  async #read() {
    try {
      const calls = [];
      let pageToken = "";
      // Large calls make a page shorter than asked.
      do {
        const page = await call("RunService/ListPendingCalls", { pageSize: this.#size - calls.length, pageToken }, this.#signal);
        calls.push(...page.pendingCalls);
        pageToken = page.nextPageToken;
      } while (pageToken && calls.length < this.#size);
      Object.assign(this, { calls, hasMore: pageToken !== "", error: null });
    } catch (error) {
      if (this.#signal.aborted) return;
      this.error = error;
      if (!isRefusal(error)) this.#retrySoon();
    }
    this.dispatchEvent(new Event("change"));
  }

  #retrySoon() {
    clearTimeout(this.#retry);
    this.#retry = setTimeout(this.refresh, RETRY);
  }
}

const isRefusal = ({ code }) => code === "unauthenticated" || code === "permission_denied";
