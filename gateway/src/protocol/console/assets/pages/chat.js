// A chat to try an agent. Each turn is an ordinary run.

import { all, call } from "../api.js";
import { fill, h, oncePerFrame, route } from "../dom.js";
import { compact, duration, plural, tokens, words } from "../format.js";
import { LiveRun, hasEnded } from "../journal.js";
import { feedback } from "../parts/feedback.js";
import { pendingList } from "../parts/pending.js";
import { action, badge, empty, explain, filters, heading, notice, runLink, select, time, toneOf } from "../parts/widgets.js";

const EARLIER_TURNS = 30;

/** The tenant's agents by name, which only an admin may list. */
export const listAgents = (signal) => all("ResourceService/ListResources", "resources", { kind: "RESOURCE_KIND_AGENT" }, signal);

export async function chat({ query, me, signal }) {
  const [agents, conversations, earlier] = await Promise.all([
    me.is("admin") ? listAgents(signal) : null,
    recentConversations(signal),
    query.conversation ? earlierTurns(query.conversation, me, signal) : [],
  ]);
  if (agents?.length === 0) {
    return h("div.page", heading("Chat"), h("div.card", empty("There is no agent yet", "Describe one in a file, and run ", h("code", "reins apply -f FILE"), ".")));
  }
  const agent = query.agent ?? conversations[0]?.agent ?? agents?.[0].name ?? "";
  const conversationId = query.conversation ?? crypto.randomUUID();

  const about = agents?.find(({ name }) => name === agent)?.agent.description;
  const welcome = agent
    ? empty(`Talk to ${agent}`, about && [about, h("br")], "Each turn is a real run, and its tools really act.")
    : empty("Which agent?", "Enter its name above.");
  const log = h("div.log", { role: "log", "aria-label": "Conversation" }, earlier.length === 0 && welcome);
  const { form, holdUntil } = composer(send);
  // Turns are followed one at a time, as they run. A stream for each would use up the browser's
  // six connections, and leave none for the approval that they all wait for.
  let lastTurn = Promise.resolve();
  const addTurn = (input, live, following) => {
    welcome.remove();
    log.append(turn(input, live, following, signal));
    lastTurn = Promise.allSettled([lastTurn, following]);
    holdUntil(lastTurn);
  };
  for (const run of earlier) {
    const [live, before] = [new LiveRun(run, signal), lastTurn];
    addTurn(run.input, live, live.refresh().then(() => hasEnded(live.run) || before.then(() => live.watch())));
  }

  function send(input) {
    const live = new LiveRun(null, signal);
    const timeZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
    const following = live.start({ agent, input, conversationId, timeZone });
    addTurn(input, live, following);
    following.then(() => recentConversations(signal)).then(showRecent, () => {});
    log.parentElement.scrollTop = 0;
    history.replaceState(null, "", route(["chat"], { agent, conversation: conversationId }));
  }

  const picker = agents
    ? select("agent", "Agent", agents.map(({ name }) => [name, name]), agent)
    : h("input", { name: "agent", value: agent, placeholder: "Agent", "aria-label": "Agent", autofocus: !agent });
  const link = ({ id, title, agent, updateTime }) =>
    h("a", { href: route(["chat"], { agent, conversation: id }), "aria-current": id === conversationId && "true" },
      h("bdi", title || id), h("small", agent, " · ", time(updateTime)));
  const recent = h("nav.conversations", { "aria-label": "Conversations" });
  const showRecent = (list) => fill(recent, h("h2", "Recent"), list.length > 0 ? list.map(link) : h("p.faint", "Earlier conversations are listed here."));
  const startAnew = () => (location.hash = route(["chat"], { agent, conversation: crypto.randomUUID() }));
  return h("div.page.chat",
    heading("Chat", null, filters(["chat"], picker), h("button", { onclick: startAnew }, "New conversation")),
    h("section.card.talk", h("div.scroller", log), agent && form),
    showRecent(conversations));
}

/** A chat can do without them. */
function recentConversations(signal) {
  return call("ConversationService/ListConversations", { pageSize: 20 }, signal).then((page) => page.conversations, () => []);
}

async function earlierTurns(conversationId, { user }, signal) {
  const { runs } = await call("RunService/ListRuns", { conversationId, user, pageSize: EARLIER_TURNS }, signal);
  return runs.reverse();
}

/** `holdUntil` keeps a message from being sent, though not from being written. */
function composer(send) {
  const button = h("button.primary", "Send");
  let awaited = null;
  const holdUntil = async (promise) => {
    awaited = promise;
    Object.assign(button, { disabled: true, title: "Wait for the answer, or stop it" });
    await promise;
    if (awaited === promise) Object.assign(button, { disabled: false, title: "" });
  };
  const text = h("textarea", { rows: 1, autofocus: true, "aria-label": "Message", placeholder: "Write a message. Shift+Enter adds a line." });
  const submit = (event) => {
    event.preventDefault();
    if (button.disabled || text.value.trim() === "") return;
    send(text.value);
    text.value = "";
  };
  // In an input method for Chinese, Enter chooses a candidate. Safari tells only by the key code.
  text.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229) submit(event);
  });
  return { form: h("form.composer", { onsubmit: submit }, text, button), holdUntil };
}

function turn(input, live, following, signal) {
  const question = h("p.question.prose", { dir: "auto" }, input);
  const [calls, answer, problem, footer] = [h("div.row"), h("p.answer.prose", { dir: "auto" }), h("div"), h("footer.row", badge("Starting", "busy"))];
  const pending = pendingList(live.refresh);

  let drawnState = null;
  live.addEventListener("change", oncePerFrame(() => {
    const { run, journal } = live;
    if (!run) return;
    fill(calls, run.calls.map(callChip));
    pending.show(run.pendingCalls);
    fill(answer, run.output || journal.ending?.output || journal.partial?.text || journal.events.at(-1)?.modelReplied?.message?.text);
    if (drawnState === run.state) return;
    drawnState = run.state;
    fill(question, run.input);
    fill(problem, run.error && notice(run.state === "RUN_STATE_FAILED" ? "bad" : "warn", explain({ message: run.error })));
    fill(footer, hasEnded(run) ? summary(run) : progress(live));
  }));
  following.catch((error) => {
    if (signal.aborted) return;
    fill(problem, notice("bad", explain(error)));
    fill(footer);
  });
  return h("article.turn", question, calls, pending.element, answer, problem, footer);
}

function callChip({ tool, status }) {
  const state = status === "CALL_STATUS_UNSPECIFIED" ? "RUN_STATE_RUNNING" : status;
  return h("code.call", { "data-tone": toneOf(state), title: words(state) }, tool);
}

const progress = ({ run, refresh }) => [
  badge(words(run.state), toneOf(run.state)),
  runLink(run.id, "Trace"),
  action("button.quiet", "Stop", () => call("RunService/CancelRun", { runId: run.id }).then(refresh)),
];

function summary(run) {
  const took = duration(Date.parse(run.endTime) - Date.parse(run.createTime));
  return [runLink(run.id, "Trace"), h("span.faint", `${plural(run.turns, "step")} · ${compact(tokens(run.usage))} tokens · ${took}`), feedback(run)];
}
