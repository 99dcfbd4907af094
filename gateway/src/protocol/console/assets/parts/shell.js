// What surrounds every page: navigation, who is signed in, and the count of calls that wait.

import { connection, isInterrupted } from "../api.js";
import { fill, h } from "../dom.js";
import { LANGUAGE, switchLanguage, t } from "../i18n.js";
import { Inbox } from "../inbox.js";
import { signOut } from "../session.js";
import { action } from "./action.js";
import { icon } from "./icons.js";
import { explain, notice, refreshTimes } from "./widgets.js";

const isAdmin = (role) => role === "admin";
const isUser = (role) => role === "user" || isAdmin(role);
/** A tool may name any role of the tenant's own as its approver. */
const mayDecide = (role) => !["operator", "auditor", "delegate"].includes(role);

/** `key` follows `g` as a shortcut. A section is offered to whoever has a role that it `admits`. */
const SECTIONS = [
  { path: "", label: t`Overview`, key: "o", admits: () => true },
  { path: "runs", label: t`Runs`, key: "r", admits: isUser },
  { path: "chat", label: t`Chat`, key: "c", admits: isUser },
  { path: "inbox", label: t`Inbox`, key: "i", admits: mayDecide },
  { path: "agents", label: t`Agents`, key: "a", admits: isAdmin, beginsGroup: true },
  { path: "tools", label: t`Tools`, key: "t", admits: isUser },
  { path: "documents", label: t`Documents`, key: "d", admits: isUser },
  { path: "memories", label: t`Memories`, key: "m", admits: isUser },
  { path: "experiments", label: t`Experiments`, key: "e", admits: isAdmin, beginsGroup: true },
  { path: "quality", label: t`Quality`, key: "q", admits: isAdmin },
  { path: "schedules", label: t`Schedules`, key: "s", admits: isAdmin, beginsGroup: true },
  { path: "deliveries", label: t`Deliveries`, key: "w", admits: isAdmin },
  { path: "usage", label: t`Usage`, key: "u", admits: isAdmin },
];
const THEMES = { system: t`System`, light: t`Light`, dark: t`Dark` };

export class Shell {
  #closed = new AbortController();
  #main = h("main", { tabindex: -1 });
  #announcement = h("div.announcement");
  #links;

  constructor({ caller, version }) {
    const { signal } = this.#closed;
    const is = (role) => caller.roles.includes(role);
    this.me = { ...caller, is, mayRead: (user) => is("admin") || (is("user") && user === caller.user) };
    this.inbox = new Inbox(signal);

    const waiting = h("span.count");
    this.inbox.addEventListener("change", () => fill(waiting, this.inbox.countText));
    const sections = SECTIONS.filter(({ admits }) => caller.roles.some(admits));
    this.#links = new Map(sections.map(({ path, label, key, beginsGroup }) => {
      const attributes = { href: `#/${path}`, title: t`Shortcut: g, then ${key}`, class: beginsGroup && "group" };
      return [path, h("a", attributes, icon(path || "overview"), label, path === "inbox" && waiting)];
    }));

    const offline = h("div.offline", { role: "status", hidden: true }, t`Live updates are interrupted. Reconnecting…`);
    connection.addEventListener("change", () => (offline.hidden = !isInterrupted()), { signal });
    listenForShortcuts(sections, signal);
    const clock = setInterval(refreshTimes, 30_000);
    signal.addEventListener("abort", () => clearInterval(clock));

    const [otherLanguage, itsName] = LANGUAGE === "zh" ? ["en", "English"] : ["zh-CN", "中文"];
    this.element = h("div.shell",
      h("button.skip", { onclick: () => this.#main.focus() }, t`Skip to the content`),
      h("header.sidebar",
        h("div.brand", h("img", { src: "icon.svg", alt: "" }), "Reins", h("small", version)),
        h("nav", { "aria-label": t`Sections` }, [...this.#links.values()]),
        h("div.account",
          h("div.who", { title: t`Roles: ${caller.roles.join(", ")}` }, h("strong", caller.user), h("span", caller.tenant)),
          h("div.row", themeSwitch(), h("button.quiet", { lang: otherLanguage, onclick: switchLanguage }, itsName), action("button.quiet", t`Sign out`, signOut)))),
      h("div", this.#announcement, this.#main),
      offline);
  }

  leaveFor(section) {
    this.#main.ariaBusy = "true";
    for (const [path, link] of this.#links) link.ariaCurrent = path === section ? "page" : null;
    const [nav, current] = [this.element.querySelector("nav"), this.#links.get(section)];
    if (current) nav.scrollLeft = current.offsetLeft - nav.clientWidth / 2;
  }

  show(content) {
    // A list that has led here keeps the focus, so that the arrow keys can go on through it.
    const list = this.#main.querySelector("select:focus")?.name;
    fill(this.#main, content).ariaBusy = null;
    document.title = `${this.#main.querySelector("h1, h2")?.textContent} · Reins`;
    (this.#main.querySelector(list ? `select[name="${CSS.escape(list)}"]` : "[autofocus]") ?? this.#main).focus({ preventScroll: true });
    window.scrollTo(0, 0);
  }

  /** Says something above every page, until it is dismissed. */
  announce(text, cause) {
    const dismiss = h("button.small", { onclick: () => fill(this.#announcement) }, t`Dismiss`);
    fill(this.#announcement, notice("bad", h("strong", text), " ", explain(cause), " ", dismiss));
  }

  close() {
    this.#closed.abort();
  }
}

function themeSwitch() {
  const { dataset } = document.documentElement;
  const button = h("button.quiet", { title: t`Change the theme` });
  const draw = () => fill(button, icon("theme"), THEMES[dataset.theme]);
  button.addEventListener("click", () => {
    const names = Object.keys(THEMES);
    dataset.theme = names[(names.indexOf(dataset.theme) + 1) % names.length];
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
