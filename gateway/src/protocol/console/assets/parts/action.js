// Buttons that do something, and the errors that they meet.

import { connection } from "../api.js";
import { fill, h } from "../dom.js";
import { t } from "../i18n.js";
import { explain } from "./widgets.js";

let pointer = null;
document.addEventListener("pointermove", ({ clientX, clientY }) => (pointer = `${clientX} ${clientY}`));
// Whoever scrolls, or goes to another page, means things to move.
for (const type of ["wheel", "hashchange"]) window.addEventListener(type, () => (pointer = null), { passive: true });

/** A place for the error of an attempt. An outage stops being named once the gateway answers again. */
export class Problem {
  element = h("p.problem", { role: "alert" });
  #shown = new AbortController();

  show(error) {
    this.clear();
    fill(this.element, explain(error));
    if (!error.isTransient) return;
    const outdate = () => fill(this.element, t`That was not confirmed. Try again.`);
    connection.addEventListener("answered", outdate, { once: true, signal: this.#shown.signal });
  }

  clear() {
    this.#shown.abort();
    this.#shown = new AbortController();
    fill(this.element);
  }
}

/**
 * A button that is busy while `perform` runs. Without a `problem`, it shows its error beside itself.
 * One of the class `final` refuses the first click after it has come to lie under a resting pointer.
 */
export function action(selector, label, perform, problem = new Problem()) {
  const button = h(selector, { type: "button" }, label);
  let hasSlid = false;
  button.addEventListener("pointerenter", ({ clientX, clientY, pointerType }) => {
    hasSlid = pointerType === "mouse" && pointer === `${clientX} ${clientY}`;
  });
  const report = (error) => {
    if (!problem.element.isConnected) button.parentElement?.append(problem.element);
    problem.show(error);
  };
  button.addEventListener("click", async ({ detail: clicks }) => {
    if (button.ariaDisabled || clicks > 1) return;
    if (clicks > 0 && button.matches(".final") && hasSlid) {
      hasSlid = false;
      return report({ message: t`This has just moved under the pointer, so nothing was done. Check it, and click again.` });
    }
    button.ariaDisabled = "true";
    problem.clear();
    await perform().catch(report);
    button.ariaDisabled = null;
  });
  return button;
}
