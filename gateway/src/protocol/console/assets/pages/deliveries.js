// What webhooks have been sent, and what has not arrived.

import { call } from "../api.js";
import { h } from "../dom.js";
import { count, words } from "../format.js";
import { t } from "../i18n.js";
import { action } from "../parts/action.js";
import { filtered } from "../parts/panel.js";
import { card, code, empty, enumBadge, explain, heading, pager, runLink, searchField, select, table, time } from "../parts/widgets.js";

const STATES = ["PENDING", "DELIVERED", "FAILED"].map((name) => [`DELIVERY_STATE_${name}`, words(name)]);

export async function deliveries(page) {
  const view = await filtered(page, [
    searchField("webhook", t`Webhook`, page.query.webhook),
    searchField("run", t`Run`, page.query.run),
    select("state", t`State`, [["", t`Any state`], ...STATES], page.query.state),
  ], async (query, signal) => {
    const { webhook, state, run: runId, page: pageToken } = query;
    const { deliveries, nextPageToken } = await call("DeliveryService/ListDeliveries", { webhook, state, runId, pageToken }, signal);
    const none = empty(webhook || state || runId ? t`No delivery matches` : t`No deliveries yet`, t`A ${code("kind: Webhook")} is sent the events that it names.`);
    return [card(null, deliveries.length > 0 ? deliveryTable(deliveries, () => view.refresh()) : none), pager(page.path, query, nextPageToken)];
  });
  return h("div.page", heading(t`Deliveries`, t`What webhooks have been sent, newest first`), view.form, view.results);
}

function deliveryTable(deliveries, refresh) {
  const about = ({ event, error, nextTime, state }) => [
    h("p", code(event.type), " ", [event.agent, event.tool, event.outcome].filter(Boolean).join(" · "), " ", event.rootRunId && runLink(event.rootRunId, t`Trace`)),
    state !== "DELIVERY_STATE_DELIVERED" && h("p.faint", error && [explain({ message: error }), " "], nextTime && t`Next attempt: ${time(nextTime)}`),
  ];
  return table([
    [t`State`, (it) => enumBadge(it.state)],
    [t`Receiver`, (it) => it.receiver, "short"],
    [t`Event`, about, "text"],
    [t`Attempts`, (it) => count(it.attempts), "number"],
    [t`Created`, (it) => time(it.event.time), "number"],
    ["", ({ id }) => action("button.small", t`Send again`, () => call("DeliveryService/ResendDelivery", { id }).then(refresh))],
  ], deliveries);
}
