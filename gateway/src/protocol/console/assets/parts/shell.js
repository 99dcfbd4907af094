// What surrounds every page: navigation, who is signed in, and the count of calls that wait.

import { connection, signOut } from "../api.js";
import { fill, h } from "../dom.js";
import { capital } from "../format.js";
import { Inbox } from "./pending.js";
import { action, icon, refreshTimes } from "./widgets.js";

const isAdmin = (role) => role === "admin";
const isUser = (role) => role === "user" || isAdmin(role);
/** A tool may name any role of the tenant's own as its approver. */
const mayDecide = (role) => !["operator", "auditor", "delegate"].includes(role);

/** `key` follows `g` as a shortcut. A section is offered to whoever has a role that it `admits`. */
const SECTIONS = [
  { path: "", label: "Overview", key: "o", admits: () => true },
  { path: "runs", label: "Runs", key: "r", admits: isUser },
  { path: "chat", label: "Chat", key: "c", admits: isUser },
  { path: "inbox", label: "Inbox", key: "i", admits: mayDecide },
  { path: "experiments", label: "Experiments", key: "e", admits: isAdmin },
  { path: "quality", label: "Quality", key: "q", admits: isAdmin },
];
const THEMES = ["system", "light", "dark"];

export class Shell {
  #closed = new AbortController();
  #main = h("main", { tabindex: -1 });
  #links;

  constructor({ caller, version }) {
    const { signal } = this.#closed;
    this.me = { ...caller, is: (role) => caller.roles.includes(role) };
    this.inbox = new Inbox(signal);

    const waiting = h("span.count");
    this.inbox.addEventListener("change", () => fill(waiting, this.inbox.calls.length > 0 && this.inbox.countText));
    const sections = SECTIONS.filter(({ admits }) => caller.roles.some(admits));
    this.#links = new Map(sections.map(({ path, label, key }) => {
      const attributes = { href: `#/${path}`, title: `Shortcut: g, then ${key}` };
      return [path, h("a", attributes, icon(label.toLowerCase()), label, path === "inbox" && waiting)];
    }));

    const offline = h("div.offline", { role: "status", hidden: true }, "Live updates are interrupted. Reconnecting…");
    connection.addEventListener("offline", () => (offline.hidden = false), { signal });
    connection.addEventListener("online", () => (offline.hidden = true), { signal });
    listenForShortcuts(sections, signal);
    const clock = setInterval(refreshTimes, 30_000);
    signal.addEventListener("abort", () => clearInterval(clock));

    this.element = h("div.shell",
      h("button.skip", { onclick: () => this.#main.focus() }, "Skip to the content"),
      h("header.sidebar",
        h("div.brand", h("img", { src: "icon.svg", alt: "" }), "Reins", h("small", version)),
        h("nav", { "aria-label": "Sections" }, [...this.#links.values()]),
        h("div.account",
          h("div.who", { title: `Roles: ${caller.roles.join(", ")}` }, h("strong", caller.user), h("span", caller.tenant)),
          h("div.row", themeSwitch(), action("button.quiet", "Sign out", signOut)))),
      this.#main,
      offline);
  }

  leaveFor(section) {
    this.#main.ariaBusy = "true";
    for (const [path, link] of this.#links) link.ariaCurrent = path === section ? "page" : null;
  }

  show(content) {
    // A filter that was just changed keeps the focus, though its page is drawn anew.
    const control = this.#main.contains(document.activeElement) && document.activeElement.name;
    fill(this.#main, content).ariaBusy = null;
    document.title = `${this.#main.querySelector("h1, h2")?.textContent} · Reins`;
    const target = this.#main.querySelector(control ? `[name="${CSS.escape(control)}"]` : "[autofocus]");
    (target ?? this.#main).focus({ preventScroll: true });
    window.scrollTo(0, 0);
  }

  close() {
    this.#closed.abort();
  }
}

function themeSwitch() {
  const { dataset } = document.documentElement;
  const button = h("button.quiet", { title: "Change the theme" });
  const draw = () => fill(button, icon("theme"), capital(dataset.theme));
  button.addEventListener("click", () => {
    dataset.theme = THEMES[(THEMES.indexOf(dataset.theme) + 1) % THEMES.length];
    localStorage.setItem("reins.theme", dataset.theme);
    draw();
  });
  return draw();
}

function listenForShortcuts(sections, signal) {
  let previous = "";
  document.addEventListener("keydown", ({ key, target, ctrlKey, metaKey, altKey }) => {
    if (ctrlKey || metaKey || altKey || target.matches("input, textarea, select")) return;
    const section = previous === "g" && sections.find((section) => section.key === key);
    if (section) location.hash = `#/${section.path}`;
    previous = key;
  }, { signal });
}
