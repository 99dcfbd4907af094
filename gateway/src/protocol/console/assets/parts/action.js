// Buttons that do something, and the errors that they meet.

import { connection } from "../api.js";
import { fill, h } from "../dom.js";
import { t } from "../i18n.js";
import { explain } from "./widgets.js";

/** For this long after a button has slid under a resting pointer, a click on it is not believed. */
const SETTLING_TIME = 1000;

let pointer = null;
document.addEventListener("pointermove", ({ clientX, clientY }) => (pointer = `${clientX} ${clientY}`));
// Whoever scrolls means the page to move.
document.addEventListener("wheel", () => (pointer = null), { passive: true });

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

/** A button that is busy while `perform` runs. Without a `problem`, it shows its error beside itself. */
export function action(selector, label, perform, problem = new Problem()) {
  const button = h(selector, { type: "button" }, label);
  let slidAt = -Infinity;
  button.addEventListener("pointerenter", ({ clientX, clientY, pointerType, timeStamp }) => {
    slidAt = pointerType === "mouse" && pointer === `${clientX} ${clientY}` ? timeStamp : -Infinity;
  });
  const report = (error) => {
    if (!problem.element.isConnected) button.parentElement?.append(problem.element);
    problem.show(error);
  };
  button.addEventListener("click", async ({ detail: clicks, timeStamp }) => {
    if (button.ariaDisabled || clicks > 1) return;
    if (clicks > 0 && button.matches(".final") && timeStamp - slidAt < SETTLING_TIME) {
      return report({ message: t`This has just moved under the pointer, so nothing was done. Check it, and click again.` });
    }
    button.ariaDisabled = "true";
    problem.clear();
    await perform().catch(report);
    button.ariaDisabled = null;
  });
  return button;
}
