// A person's opinion of a finished run.

import { call } from "../api.js";
import { fill, h } from "../dom.js";
import { explain, icon } from "./widgets.js";

export function feedback(run, onSaved = () => {}) {
  let given = run.feedback;
  const status = h("span.faint", { role: "status" });
  const comment = h("input", { "aria-label": "Feedback comment", placeholder: "Say why (optional)", autocomplete: "off" });
  const vote = (score, name, label) =>
    h("button.quiet", { type: "button", "aria-label": label, title: label, onclick: () => submit(score) }, icon(name));
  const [bad, good] = [vote(0, "bad", "Bad answer"), vote(1, "good", "Good answer")];

  function draw() {
    good.ariaPressed = String(given?.score >= 0.5);
    bad.ariaPressed = String(given?.score < 0.5);
    comment.hidden = !given;
  }

  async function submit(score) {
    try {
      const request = { runId: run.id, feedback: { score, comment: comment.value } };
      given = (await call("RunService/SubmitFeedback", request)).run.feedback;
      fill(status, "Saved");
      draw();
      onSaved();
    } catch (error) {
      fill(status, h("span.problem", explain(error)));
    }
  }

  comment.value = given?.comment ?? "";
  comment.addEventListener("input", () => fill(status));
  comment.addEventListener("change", () => submit(given.score));
  draw();
  return h("div.feedback.row", good, bad, comment, status);
}
