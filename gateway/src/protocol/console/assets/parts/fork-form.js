// Asks for a step's reply anew, perhaps from another model or from the drafts.

import { all, call } from "../api.js";
import { h, route } from "../dom.js";
import { t } from "../i18n.js";
import { action } from "./action.js";
import { disclosure } from "./panel.js";
import { checkbox, select } from "./widgets.js";

export const canFork = (run) => run.origin === "ORIGIN_USER" && Boolean(run.agent && run.conversationId) && !run.parentId;

export const forkForm = (run, step, me, signal) => disclosure(t`Fork from this step`, async (stop) => {
  const list = (drafts) => all("ResourceService/ListResources", "resources", { kind: "RESOURCE_KIND_MODEL", drafts }, stop);
  const models = me.is("admin") ? new Set((await Promise.all([list(false), list(true)])).flat().map(({ name }) => name)) : null;
  const field = (label, control) => h("label", h("span", label), control);
  const form = h("form.fields", { onsubmit: (event) => event.preventDefault() },
    models && field(t`Model`, select("model", null, [["", t`The agent's own`], ...[...models].map((name) => [name, name])])),
    !models && me.is("delegate") && field(t`Model`, h("input", { name: "model" })),
    field(step === 1 ? t`Another message (optional)` : t`One more message (optional)`, h("input", { name: "input", autocomplete: "off" })),
    me.is("admin") && checkbox("draft", t`Use the newest drafts`),
    checkbox("repeatWrites", t`Send the original's writes again, if the model repeats them`));
  // The same request again gets the same fork, in case the first answer was lost.
  let requestId = crypto.randomUUID();
  form.addEventListener("input", () => (requestId = crypto.randomUUID()));
  form.append(h("div.row", action("button.primary", t`Fork`, async () => {
    const { model, input, draft, repeatWrites } = Object.fromEntries(new FormData(form));
    const request = { runId: run.id, step, model, input, draft: Boolean(draft), repeatWrites: Boolean(repeatWrites), requestId };
    location.hash = route(["forks", (await call("RunService/ForkRun", request)).run.id]);
  })));
  return [h("p.faint", t`A fork is a real run for ${run.user}, and its tools really act.`), form];
}, signal);
