// Signs in, and shows the page that the address names.

import { CSRF_TOKEN, call, connection, hasSession, signIn } from "./api.js";
import { fill, h } from "./dom.js";
import { chat } from "./pages/chat.js";
import { compare } from "./pages/compare.js";
import { experiment, experiments } from "./pages/experiments.js";
import { inbox } from "./pages/inbox.js";
import { overview } from "./pages/overview.js";
import { quality } from "./pages/quality.js";
import { run } from "./pages/run.js";
import { runs } from "./pages/runs.js";
import { signInPage } from "./pages/sign-in.js";
import { Shell } from "./parts/shell.js";
import { empty, failure } from "./parts/widgets.js";

/**
 * A page is an async function from `{ id, query, me, inbox, signal }` to its content. The signal
 * is aborted when the page is left.
 */
const PAGES = {
  "": overview,
  runs,
  "runs/:id": run,
  chat,
  inbox,
  experiments,
  "experiments/:id": experiment,
  compare,
  quality,
};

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
    else await show(section, id, Object.fromEntries(searchParams), signal);
  } catch (error) {
    if (signal.aborted) return;
    if (shell) shell.show(failure(error, navigate));
    else if (error.code === "unauthenticated") showSignIn(error);
    else fill(document.body, failure(error, navigate));
  }
}

async function useLink(link) {
  history.replaceState(null, "", "#/");
  // Someone who opens their link a second time is still signed in by the first.
  await signIn({ link }).catch((error) => {
    if (!hasSession()) throw error;
  });
  closeShell();
  await navigate();
}

async function show(section, id, query, signal) {
  if (!shell) {
    const status = await call("StatusService/GetStatus", {}, signal);
    shell = new Shell(status);
    fill(document.body, shell.element);
  }
  shell.leaveFor(section === "compare" ? "experiments" : section);
  const name = id ? `${section}/:id` : section;
  const page = Object.hasOwn(PAGES, name) ? PAGES[name] : notFound;
  const content = await page({ id: id && decodeURIComponent(id), query, me: shell.me, inbox: shell.inbox, signal });
  if (!signal.aborted) shell.show(content);
}

function notFound() {
  return empty("There is no such page", "Check the address, or go to the ", h("a", { href: "#/" }, "overview"), ".");
}

function showSignIn(cause) {
  visit.abort();
  closeShell();
  document.title = "Sign in · Reins";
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
document.documentElement.dataset.theme = localStorage.getItem("reins.theme") ?? "system";
navigate();
