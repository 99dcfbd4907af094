// Parts of a page that load by themselves. One that fails says so, and never looks empty.

import { sleep } from "../api.js";
import { fill, h, route } from "../dom.js";
import { card, failure } from "./widgets.js";

/** How soon a load is tried again after an error that may pass. */
export const RETRY = 3000;

/** `load` takes a signal, and gives the content. Nothing is loaded until `refresh` is called. */
export function panel(load, signal) {
  const element = h("div.panel");
  let latest = new AbortController();
  async function refresh() {
    latest.abort();
    const stop = AbortSignal.any([signal, (latest = new AbortController()).signal]);
    element.ariaBusy = "true";
    const content = await load(stop).catch((error) => {
      if (error.isTransient) sleep(RETRY, stop).then(refresh);
      return card(null, failure(error, refresh));
    });
    if (stop.aborted) return;
    const hadFocus = element.contains(document.activeElement);
    fill(element, content).ariaBusy = null;
    if (hadFocus) Object.assign(element, { tabIndex: -1 }).focus({ preventScroll: true });
  }
  return { element, refresh };
}

/** A panel that begins to load at once. */
export function loading(load, signal) {
  const { element, refresh } = panel(load, signal);
  refresh();
  return element;
}

/** A section that loads when it is first opened. */
export function disclosure(label, load, signal) {
  const { element, refresh } = panel(load, signal);
  const details = h("details", h("summary", label), element);
  details.addEventListener("toggle", refresh, { once: true });
  return details;
}

/**
 * Controls whose values are the page's query, and the results that `load` gives for a query and a
 * signal. The controls are never drawn again, so they keep what is being typed.
 */
export async function filtered({ path, query, signal }, controls, load) {
  const form = h("form.row", { role: "search" }, controls);
  const results = panel((stop) => load(query, stop), signal);
  const apply = (event) => {
    event.preventDefault();
    if (signal.aborted) return;
    query = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
    if (event.type === "change" || route(path, query) !== location.hash) history.pushState(null, "", route(path, query));
    results.refresh();
  };
  form.addEventListener("change", apply);
  form.addEventListener("submit", apply);
  await results.refresh();
  return { form, results: results.element, refresh: results.refresh };
}
