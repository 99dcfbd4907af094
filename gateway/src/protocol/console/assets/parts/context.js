// What a model was given at a step: the tokens by part, what was recalled, what was left out, and the prompt itself.

import { call, sleep } from "../api.js";
import { fill, h } from "../dom.js";
import { count, shortId } from "../format.js";
import { t } from "../i18n.js";
import { exact } from "./exact.js";
import { loading } from "./panel.js";
import { passage } from "./transcript.js";
import { badge, code, explain, notice, part, runLink, warnings } from "./widgets.js";

const PARTS = {
  instructions: t`Instructions`,
  tools: t`Tools`,
  memories: t`Memories`,
  documents: t`Documents`,
  summary: t`Summary`,
  history: t`History`,
  tool_results: t`Tool results`,
};
/** A prompt is rebuilt for each request, so none is asked for while the selection moves through the steps. */
const PAUSE = 200;
const PROMPT_AT_ONCE = 100_000;

/** A span has the last `context` that memory assembled, and the tools whose results were cut so far. */
export function contextParts({ context, cuts, usage, number, run }, me, signal) {
  if (!context) return null;
  const parts = Object.entries(PARTS).map(([name, label], series) => ({ label, series, tokens: context.tokens[name] })).filter(({ tokens }) => tokens > 0);
  const assembled = parts.reduce((sum, { tokens }) => sum + tokens, 0);
  // Memory is asked only now and then. In between, each step's reply and results are appended.
  const appended = number > context.step && usage ? Math.max(usage.inputTokens - assembled, 0) : 0;
  if (appended > 0) parts.push({ label: t`Added since step ${context.step}`, series: 7, tokens: appended });
  const swatch = (series, style) => h("i.swatch", { "data-series": series, style });
  const size = usage
    ? t`The prompt of step ${number} had ${usage.inputTokens} tokens, of a budget of ${context.budget}. The parts are estimates.`
    : t`About ${assembled} tokens when assembled for step ${context.step}, of a budget of ${context.budget}.`;
  const omissions = [
    context.droppedMessages > 0 && t`${context.droppedMessages} message{s} dropped`,
    context.summarizedMessages > 0 && t`${context.summarizedMessages} message{s} replaced by a summary`,
    context.shrunkResults > 0 && t`${context.shrunkResults} tool result{s} shortened`,
    ...[...Map.groupBy(cuts, (tool) => tool)].map(([tool, { length }]) => t`The end of ${length} long result{s} of ${code(tool)}`),
  ].filter(Boolean);
  const recalled = [
    ...context.memoryIds.map((id) => memory(id, run, me, signal)),
    ...context.episodeIds.map((id) => h("li", t`The past run ${runLink(id, shortId(id))}`)),
    ...context.sources.map((source) => h("li", passage(source))),
  ];
  return [
    part(t`Context`,
      h("p.faint", size),
      h("div.stack", parts.map(({ series, tokens }) => swatch(series, { flexGrow: tokens }))),
      h("ul.parts", parts.map(({ series, label, tokens }) => h("li", swatch(series), label, h("span.number", count(tokens))))),
      context.untrusted && notice("warn", t`The context has held untrusted content.`),
      warnings(context.warnings)),
    part(t`Recalled`, recalled.length > 0 ? h("ul.quotes", recalled) : h("p.faint", t`Nothing was recalled for this context.`)),
    part(t`Left out`, omissions.length > 0 ? h("ul.quotes", omissions.map((text) => h("li", text))) : h("p.faint", t`Nothing has been dropped or cut in this run.`)),
  ];
}

export function promptPart({ run, number }, me, signal) {
  if (!me.is("admin")) return part(t`Prompt`, h("p.faint", t`Only an admin can read the prompt.`));
  return part(t`Prompt`, loading(async (stop) => {
    await sleep(PAUSE, stop);
    const { body } = await call("RunService/GetPrompt", { runId: run.id, step: number }, stop);
    return h("div.prompt", exact(body, PROMPT_AT_ONCE));
  }, signal));
}

/** The journal has only a memory's id, so its text is read now: the user's own, or a shared one. */
function memory(id, run, me, signal) {
  const onBehalfOf = run.user !== me.user && me.is("delegate") ? { user: run.user } : undefined;
  const read = (shared) => call("LongTermMemoryService/GetMemory", { id, shared, onBehalfOf }, signal);
  const item = h("li", { dir: "auto" }, code(id));
  read(false).catch((error) => (error.code === "not_found" ? read(true) : Promise.reject(error))).then(
    ({ memory }) => fill(item, memory.text, memory.supersededBy && [" ", badge(t`Corrected since`)]),
    (error) => item.append(" ", h("span.faint", error.code === "not_found" ? t`is forgotten, or not yours to read` : explain(error))),
  );
  return item;
}
