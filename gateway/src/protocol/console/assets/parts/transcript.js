// Messages as a chat shows them.

import { h } from "../dom.js";
import { t } from "../i18n.js";
import { markdown } from "../markdown.js";
import { attachmentList } from "./attachments.js";
import { exact } from "./exact.js";
import { code } from "./widgets.js";

export const question = ({ text, attachments }, runId, signal) =>
  h("div.question", text && h("p.prose", { dir: "auto" }, text), attachmentList(attachments, runId, signal));

export const answer = ({ text, author }) => h("div.answer", author && h("small", t`${author} wrote`), markdown(text));

/** Stored messages, with each call's arguments and result a click away. */
export function transcript(messages, runId, signal) {
  const tools = new Map();
  return h("div.transcript", messages.map(({ message }) => {
    const { role, text, note, toolCalls, callId, attachments, isError } = message;
    if (role === "ROLE_USER") return [note && h("p.prose.faint", ownLines(note)), (text || attachments.length > 0) && question(message, runId, signal)];
    if (role === "ROLE_TOOL") {
      const tool = code(tools.get(callId) ?? callId);
      return [h("details", h("summary", isError ? t`Error of ${tool}` : t`Result of ${tool}`), exact(text)), attachmentList(attachments, runId, signal)];
    }
    toolCalls.forEach(({ id, name }) => tools.set(id, name));
    return [text && answer(message), toolCalls.map((toolCall) => h("details", h("summary", t`Calls ${code(toolCall.name)}`), exact(toolCall.arguments)))];
  }));
}

/** What Reins has told the model about other calls and people, without the date and what was recalled. */
const ownLines = (note) => note.split("\n").filter((line) => line.startsWith("[Reins:")).join("\n");

/** A passage of a document, which opens to its text. */
export function passage({ id, document, headings, page, text }, isOpen = false) {
  const place = [document, ...headings].join(" › ");
  return h("details.passage", { open: isOpen },
    h("summary", h("bdi", place), page > 0 && h("small", t`page ${page}`), code(id)),
    h("p.prose", { dir: "auto" }, text));
}
