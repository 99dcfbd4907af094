// A chat to try an agent. Each turn is an ordinary run.

import { all, call, sleep } from "../api.js";
import { Conversation } from "../conversation.js";
import { h, route } from "../dom.js";
import { t } from "../i18n.js";
import { ChatLog } from "../parts/chat-log.js";
import { Composer } from "../parts/composer.js";
import { panel } from "../parts/panel.js";
import { card, code, empty, heading, select, time } from "../parts/widgets.js";

const POLL = 2500;

const draftKey = (conversationId) => `reins.draft.${conversationId}`;

export async function chat({ query, me, signal, reload }) {
  const conversation = new Conversation(query.conversation ?? crypto.randomUUID(), me.user, signal);
  const [agents] = await Promise.all([all("RunService/ListAgents", "agents", {}, signal), conversation.load(query.branch)]);
  const agent = query.agent ?? await likeliestAgent(conversation, agents, signal);
  if (!agent) return h("div.page", heading(t`Chat`), card(null, empty(t`There is no agent yet`, t`Describe one in a file, and run ${code("reins apply -f FILE")}.`)));
  const { description, variables: schema } = agents.find(({ name }) => name === agent) ?? {};
  const addressOf = (more) => route(["chat"], { agent, conversation: conversation.id, ...more });
  signal.throwIfAborted();
  history.replaceState(null, "", addressOf({ branch: query.branch }));

  const welcome = empty(t`Talk to ${agent}`, description && [description, h("br")], t`Each turn is a real run, and its tools really act.`);
  const log = new ChatLog(conversation, { me, signal, welcome, addressOf });
  await log.draw();
  const composer = new Composer({
    storageKey: draftKey(conversation.id),
    schema: schema ? JSON.parse(schema) : null,
    variables: log.lastRun?.variables,
    send: (message) => send(message, agent, conversation, log),
  });
  log.addEventListener("change", () => composer.showRecipient(log.openRun));
  composer.showRecipient(log.openRun);

  const recent = panel((stop) => recentConversations(conversation.id, stop), signal);
  log.addEventListener("ended", () => sleep(POLL / 5, signal).then(recent.refresh));
  recent.refresh();
  (async () => {
    for (;;) {
      await sleep(POLL, signal);
      // The shell says when the gateway is out of reach, and the next poll makes up for this one.
      const changed = await conversation.poll().catch(() => []);
      if (conversation.hasMoved && !query.branch && !log.isEditing) return reload();
      if (changed.length > 0) log.draw();
    }
  })();

  const picker = select("agent", t`Agent`, agents.map(({ name }) => [name, name]), agent);
  const startAnew = (id = crypto.randomUUID()) => (location.hash = route(["chat"], { agent: picker.value, conversation: id }));
  picker.addEventListener("change", () => {
    const id = crypto.randomUUID();
    composer.moveTo(draftKey(id));
    startAnew(id);
  });
  return h("div.page.chat",
    heading(t`Chat`, null, picker, h("button", { onclick: () => startAnew() }, t`New conversation`)),
    h("section.card.talk", h("div.scroller", log.element), composer.element),
    h("nav.conversations", { "aria-label": t`Conversations` }, h("h2", t`Recent`), recent.element));
}

/** A message goes to the run that is at work. If there is none, it begins a turn. */
async function send({ text, attachments, variables, withdraw, requestId, runId }, agent, conversation, log) {
  if (runId) {
    const refusal = await call("RunService/SendMessage", { runId, text, attachments, withdraw, requestId }).then(() => null, (error) => error);
    if (!refusal) return;
    if (refusal.reason !== "RUN_ENDED") throw refusal;
  }
  const timeZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const spec = { agent, input: text, attachments, variables, timeZone, conversationId: conversation.id, branch: conversation.branchToContinue };
  conversation.add((await call("RunService/CreateRun", { spec, requestId })).run);
  log.draw();
  log.element.parentElement.scrollTop = 0;
}

async function likeliestAgent(conversation, agents, signal) {
  const own = [...conversation.runs.values()].findLast((run) => run.agent);
  if (own) return own.earlierAgents[0] ?? own.agent;
  const { conversations: [latest] } = await call("ConversationService/ListConversations", { pageSize: 1 }, signal);
  return (agents.find(({ name }) => name === (latest?.addressedAgent || latest?.agent)) ?? agents[0])?.name;
}

async function recentConversations(currentId, signal) {
  const { conversations } = await call("ConversationService/ListConversations", { pageSize: 20 }, signal);
  const link = ({ id, title, agent, addressedAgent, updateTime }) =>
    h("a", { href: route(["chat"], { agent: addressedAgent || agent, conversation: id }), "aria-current": id === currentId && "true" },
      h("bdi", title || id), h("small", agent, " · ", time(updateTime)));
  return conversations.length > 0 ? conversations.map(link) : h("p.faint", t`Earlier conversations are listed here.`);
}
