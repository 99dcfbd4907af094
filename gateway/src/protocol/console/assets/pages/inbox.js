// Approvals, unknown outcomes and the other calls that wait for a person.

import { fill, h } from "../dom.js";
import { t } from "../i18n.js";
import { action } from "../parts/action.js";
import { PendingList } from "../parts/pending.js";
import { card, empty, failure, heading } from "../parts/widgets.js";

export async function inbox({ inbox, me, signal }) {
  await inbox.refresh();
  const list = new PendingList({ me, signal, isInbox: true, onCompleted: inbox.refresh });
  const tidy = h("button", { onclick: () => { list.removeFinished(); draw(); } }, t`Clear finished calls`);
  const more = action("button", t`Show more`, () => inbox.showMore());
  const later = h("p.faint", t`More calls appear as these are settled.`);
  // It is below the cards, so that it moves none of them.
  const status = h("div.panel");
  const stale = h("p.problem");
  let shown;
  function draw() {
    const { calls, error, hasMore, canShowMore } = inbox;
    if (calls) list.show(calls);
    tidy.disabled = !list.hasFinished;
    more.hidden = !canShowMore;
    later.hidden = !hasMore || canShowMore;
    fill(stale, error && calls?.length > 0 && t`This list may be out of date.`);
    const state = error?.message ?? calls.length === 0;
    if (state === shown) return;
    shown = state;
    const clear = empty(t`Nothing is waiting`, t`A call appears here when it needs approval, or when a crash or a time-out has hidden whether a write happened.`);
    fill(status, error ? card(null, failure(error, inbox.refresh)) : calls.length === 0 && card(null, clear));
  }
  inbox.addEventListener("change", draw, { signal });
  draw();
  return h("div.page.narrow",
    heading(t`Inbox`, t`Calls that wait for a person, oldest first. A call runs with exactly the arguments shown.`, stale, tidy),
    list.element, status, h("div.row", more, later));
}
