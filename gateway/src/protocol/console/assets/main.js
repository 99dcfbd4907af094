// Signs in, and shows the page that the address names.

import { CSRF_TOKEN, call, connection, hasSession, sleep } from "./api.js";
import { fill, h } from "./dom.js";
import { LANGUAGE, t } from "./i18n.js";
import { agent, agents } from "./pages/agents.js";
import { chat } from "./pages/chat.js";
import { compare } from "./pages/compare.js";
import { deliveries } from "./pages/deliveries.js";
import { collection, collections } from "./pages/documents.js";
import { experiment, experiments } from "./pages/experiments.js";
import { fork } from "./pages/fork.js";
import { inbox } from "./pages/inbox.js";
import { memories } from "./pages/memories.js";
import { overview } from "./pages/overview.js";
import { quality } from "./pages/quality.js";
import { run } from "./pages/run.js";
import { runs } from "./pages/runs.js";
import { schedules } from "./pages/schedules.js";
import { signInPage } from "./pages/sign-in.js";
import { tool, tools } from "./pages/tools.js";
import { usage } from "./pages/usage.js";
import { RETRY } from "./parts/panel.js";
import { Shell } from "./parts/shell.js";
import { empty, failure } from "./parts/widgets.js";
import { claimDrafts, returnFromProvider, signIn } from "./session.js";

/**
 * A page is an async function from `{ path, id, query, me, inbox, signal, reload }` to its content.
 * The signal is aborted when the page is left.
 */
const PAGES = {
  "": overview,
  runs,
  "runs/:id": run,
  "forks/:id": fork,
  chat,
  inbox,
  agents,
  "agents/:id": agent,
  tools,
  "tools/:id": tool,
  documents: collections,
  "documents/:id": collection,
  memories,
  experiments,
  "experiments/:id": experiment,
  compare,
  quality,
  schedules,
  deliveries,
  usage,
};
/** The section of each page that has none of its own. */
const SECTION_OF = { compare: "experiments", forks: "runs" };

let shell = null;
let visit = new AbortController();

async function navigate() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const { pathname, searchParams } = new URL(`/${location.hash.replace(/^[#/]+/, "")}`, location.origin);
  const [section, id] = pathname.slice(1).split("/");
  try {
    if (section === "sign-in") await useLink(id);
    else if (!hasSession()) showSignIn();
    else await show(section, id && decodeURIComponent(id), Object.fromEntries(searchParams), signal);
  } catch (error) {
    if (signal.aborted) return;
    if (shell) shell.show(failure(error, navigate));
    else if (error.code === "unauthenticated") showSignIn(error);
    else fill(document.body, failure(error, navigate));
    if (error.isTransient) sleep(RETRY, signal).then(navigate);
  }
}

async function useLink(link) {
  history.replaceState(null, "", "#/");
  const refusal = await signIn({ link }).catch((error) => error);
  if (refusal && !hasSession()) throw refusal;
  closeShell();
  await navigate();
  // The link may have been meant for another account than the one that is signed in.
  if (refusal) shell?.announce(t`That link did not sign you in. You are still ${shell.me.user} of the tenant ${shell.me.tenant}.`, refusal);
}

async function show(section, id, query, signal) {
  if (!shell) {
    const status = await call("StatusService/GetStatus", {}, signal);
    claimDrafts(status.caller);
    shell = new Shell(status);
    fill(document.body, shell.element);
  }
  shell.leaveFor(SECTION_OF[section] ?? section);
  const name = id ? `${section}/:id` : section;
  const page = Object.hasOwn(PAGES, name) ? PAGES[name] : notFound;
  const path = id ? [section, id] : [section];
  const content = await page({ path, id, query, me: shell.me, inbox: shell.inbox, signal, reload: navigate });
  if (!signal.aborted) shell.show(content);
}

function notFound() {
  return empty(t`There is no such page`, t`Check the address, or go to the ${h("a", { href: "#/" }, t`overview`)}.`);
}

function showSignIn(cause) {
  visit.abort();
  closeShell();
  document.title = `${t`Sign in`} · Reins`;
  fill(document.body, signInPage(cause, navigate)).querySelector("input").focus();
}

function closeShell() {
  shell?.close();
  shell = null;
}

connection.addEventListener("signed-out", ({ detail }) => showSignIn(detail));
window.addEventListener("hashchange", navigate);
// A link to the page that is shown reloads it.
document.addEventListener("click", ({ target }) => target.closest("a")?.href === location.href && navigate());
// Another tab signed in or out.
window.addEventListener("storage", ({ key }) => key === CSRF_TOKEN && location.reload());
// Leaving a page aborts whatever it still waits for, which is no fault.
window.addEventListener("unhandledrejection", (event) => {
  if (event.reason?.name === "AbortError") event.preventDefault();
});
document.documentElement.lang = LANGUAGE === "zh" ? "zh-CN" : "en";
document.documentElement.dataset.theme = localStorage.getItem("reins.theme") ?? "system";
returnFromProvider().then(navigate, showSignIn);
