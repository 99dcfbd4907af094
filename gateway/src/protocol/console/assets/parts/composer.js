// Where a message is written. It stays there until the server has taken it, through a reload too.

import { fill, h } from "../dom.js";
import { t } from "../i18n.js";
import { Problem } from "./action.js";
import { ACCEPTED, upload } from "./attachments.js";
import { icon } from "./icons.js";
import { schemaForm } from "./schema-form.js";
import { checkbox } from "./widgets.js";

export class Composer {
  #text = h("textarea", { rows: 1, autofocus: true, "aria-label": t`Message`, placeholder: t`Write a message` });
  #button = h("button.primary", t`Send`);
  #hint = h("p.faint");
  #withdraw = checkbox("withdraw", t`Withdraw what waits, so that the agent goes on`);
  #chips = h("ul.row");
  #problem = new Problem();
  #attachments = [];
  #uploads = Promise.resolve();
  #failedUploads = 0;
  #variables;
  #storageKey;
  #send;
  #recipient = null;
  /** The last message that was not confirmed. Sent again under the same id to the same run, it cannot arrive twice. */
  #attempt = null;

  /**
   * `send` takes `{ text, attachments, variables, withdraw, requestId, runId }`. `schema` is that of the agent's
   * variables, if the user may set them, and `variables` are the values of the last turn.
   */
  constructor({ storageKey, schema, variables, send }) {
    this.#storageKey = storageKey;
    this.#send = send;
    const draft = JSON.parse(sessionStorage.getItem(storageKey)) ?? { text: "", attachments: [], variables };
    this.#text.value = draft.text;
    this.#attachments = draft.attachments;
    this.#attempt = draft.attempt;
    this.#variables = schema && schemaForm(schema, draft.variables);

    const picker = h("input", { type: "file", multiple: true, accept: ACCEPTED, hidden: true });
    picker.addEventListener("change", () => {
      this.#attach([...picker.files]);
      picker.value = "";
    });
    this.#text.addEventListener("paste", ({ clipboardData }) => this.#attach([...clipboardData.files]));
    // In an input method for Chinese, Enter chooses a candidate. Safari tells only by the key code.
    this.#text.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229) this.#submit(event);
    });
    const attach = h("button.quiet", { type: "button", title: t`Attach a file`, "aria-label": t`Attach a file`, onclick: () => picker.click() }, icon("attach"));
    const needsValues = schema?.required?.some((name) => !draft.variables?.[name]);
    this.element = h("form.composer", { onsubmit: (event) => this.#submit(event), oninput: () => this.#save() },
      schema && h("details", { open: needsValues }, h("summary", t`Variables`), this.#variables.element),
      this.#chips, this.#problem.element, this.#hint, this.#withdraw,
      h("div.entry", attach, picker, this.#text, this.#button));
    this.#drawChips();
    this.showRecipient(null);
  }

  /** Says where a message goes while `run` is unfinished. */
  showRecipient(run) {
    this.#recipient = run;
    const waits = run?.state === "RUN_STATE_WAITING";
    fill(this.#hint, run && (waits ? t`The agent reads a message once the wait is over.` : t`The agent reads a message at its next step.`));
    this.#withdraw.hidden = !waits;
  }

  /** Leaves what has been written for the composer of another conversation. */
  moveTo(storageKey) {
    sessionStorage.removeItem(this.#storageKey);
    this.#storageKey = storageKey;
    this.#save();
  }

  #attach(files) {
    for (const file of files) {
      const chip = h("li.faint", t`Uploading ${file.name}…`);
      this.#chips.append(chip);
      this.#problem.clear();
      this.#uploads = this.#uploads.then(() => upload(file)).then(
        (attachment) => this.#attachments.push(attachment),
        (error) => {
          this.#failedUploads += 1;
          this.#problem.show(error);
        },
      ).then(() => this.#drawChips());
    }
  }

  #drawChips() {
    const remove = (attachment) => {
      this.#attachments = this.#attachments.filter((it) => it !== attachment);
      this.#drawChips();
      this.#text.focus();
    };
    fill(this.#chips, this.#attachments.map((it) =>
      h("li", h("button.small", { type: "button", "aria-label": t`Remove ${it.name}`, onclick: () => remove(it) }, h("bdi", it.name), "✕"))));
    this.#save();
  }

  #save() {
    const draft = { text: this.#text.value, attachments: this.#attachments, variables: this.#variables?.texts(), attempt: this.#attempt };
    sessionStorage.setItem(this.#storageKey, JSON.stringify(draft));
  }

  async #submit(event) {
    event.preventDefault();
    if (this.#button.ariaDisabled) return;
    this.#button.ariaDisabled = "true";
    const [text, failedUploads] = [this.#text.value, this.#failedUploads];
    await this.#uploads;
    const attachments = this.#attachments.map(({ id, name }) => ({ id, name }));
    const isWhole = this.#failedUploads === failedUploads;
    if (isWhole && (text.trim() !== "" || attachments.length > 0)) await this.#deliver({ text, attachments, variables: this.#variables?.texts() });
    this.#button.ariaDisabled = null;
  }

  async #deliver(message) {
    const content = JSON.stringify(message);
    if (this.#attempt?.content !== content) this.#attempt = { content, requestId: crypto.randomUUID(), runId: this.#recipient?.id };
    this.#save();
    const { requestId, runId } = this.#attempt;
    const withdraw = this.#withdraw.querySelector("input");
    this.#problem.clear();
    try {
      await this.#send({ ...message, withdraw: withdraw.checked && !this.#withdraw.hidden, requestId, runId });
    } catch (error) {
      this.#problem.show(error);
      fill(this.#button, t`Try again`);
      return;
    }
    this.#attempt = null;
    withdraw.checked = false;
    fill(this.#button, t`Send`);
    // What has been typed in the meantime stays.
    if (this.#text.value.startsWith(message.text)) this.#text.value = this.#text.value.slice(message.text.length);
    this.#attachments = this.#attachments.slice(message.attachments.length);
    this.#drawChips();
  }
}
