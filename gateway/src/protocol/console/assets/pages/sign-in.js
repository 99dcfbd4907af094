import { signIn } from "../api.js";
import { fill, h } from "../dom.js";
import { explain, notice } from "../parts/widgets.js";

/** `cause` is the error that ended the last session, if one did. */
export function signInPage(cause, onSignedIn) {
  const problem = h("div", cause && notice("bad", explain(cause)));
  const key = h("input", { id: "key", type: "password", required: true, autocomplete: "current-password", placeholder: "reins_…" });

  async function submit(event) {
    event.preventDefault();
    try {
      await signIn({ key: key.value });
      onSignedIn();
    } catch (error) {
      fill(problem, notice("bad", explain(error)));
      key.select();
    }
  }

  return h("main.sign-in", h("form.card", { onsubmit: submit },
    h("img", { src: "icon.svg", alt: "" }),
    h("h1", "Sign in to Reins"),
    problem,
    h("label", { for: "key" }, "API key or JWT"),
    key,
    h("button.primary", "Sign in"),
    h("p.faint", "Or run ", h("code", "reins console"), " for a one-time link.")));
}
