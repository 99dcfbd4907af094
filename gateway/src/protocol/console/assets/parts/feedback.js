// A person's opinion of a finished run.

import { call } from "../api.js";
import { fill, h } from "../dom.js";
import { t } from "../i18n.js";
import { Problem } from "./action.js";
import { icon } from "./icons.js";

export function feedback(run, onSaved = () => {}) {
  let given = run.feedback;
  const [status, problem] = [h("span.faint", { role: "status" }), new Problem()];
  const comment = h("input", { "aria-label": t`Feedback comment`, placeholder: t`Say why (optional)`, autocomplete: "off" });
  const vote = (score, name, label) =>
    h("button.quiet", { type: "button", "aria-label": label, title: label, onclick: () => submit(score) }, icon(name));
  const [bad, good] = [vote(0, "bad", t`Bad answer`), vote(1, "good", t`Good answer`)];

  function draw() {
    good.ariaPressed = String(given?.score >= 0.5);
    bad.ariaPressed = String(given?.score < 0.5);
    comment.hidden = !given;
  }

  async function submit(score) {
    fill(status);
    problem.clear();
    try {
      const request = { runId: run.id, feedback: { score, comment: comment.value } };
      given = (await call("RunService/SubmitFeedback", request)).run.feedback;
      fill(status, t`Saved`);
      draw();
      onSaved();
    } catch (error) {
      problem.show(error);
    }
  }

  comment.value = given?.comment ?? "";
  comment.addEventListener("input", () => fill(status));
  comment.addEventListener("change", () => submit(given.score));
  draw();
  return h("div.feedback.row", good, bad, comment, status, problem.element);
}
