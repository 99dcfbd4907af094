// Approvals and unknown outcomes.

import { h } from "../dom.js";
import { pendingList } from "../parts/pending.js";
import { empty, heading } from "../parts/widgets.js";

export async function inbox({ inbox, me, signal }) {
  await inbox.refresh();
  // An approver decides on calls of runs that they may not read.
  const list = pendingList(inbox.refresh, ({ user }) => me.is("admin") || (me.is("user") && user === me.user));
  const clear = h("div.card", empty("Nothing is waiting", "A call appears here when it needs approval, or when a crash or a time-out has hidden whether a write happened."));
  const more = h("p.faint", "More calls appear as these are settled.");
  const draw = () => {
    list.show(inbox.calls);
    clear.hidden = inbox.calls.length > 0;
    more.hidden = !inbox.hasMore;
  };
  inbox.addEventListener("change", draw, { signal });
  draw();
  return h("div.page.narrow", heading("Inbox", "Calls that wait for a person, oldest first. A call runs with exactly the arguments shown."), list.element, clear, more);
}
