// Signing in, with the identity provider if the gateway has one.

import { fill, h } from "../dom.js";
import { t } from "../i18n.js";
import { action } from "../parts/action.js";
import { code, explain, notice } from "../parts/widgets.js";
import { goToProvider, providerUrl, signIn } from "../session.js";

/** `cause` is the error that ended the last session, if one did. */
export function signInPage(cause, onSignedIn) {
  const problem = h("div", cause && notice("bad", explain(cause)));
  const key = h("input", { id: "key", type: "password", required: true, autocomplete: "current-password", placeholder: "reins_…", oninput: () => fill(problem) });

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

  // If the provider is down, the button is offered all the same, and says so when it is pressed.
  const provider = h("div.provider");
  const offer = () => fill(provider, action("button.primary", t`Sign in with your identity provider`, async () => goToProvider(await providerUrl())));
  providerUrl().then((url) => url && offer(), ({ reason }) => reason === "ISSUER_UNAVAILABLE" && offer());

  return h("main.sign-in", h("form.card", { onsubmit: submit },
    h("img", { src: "icon.svg", alt: "" }),
    h("h1", t`Sign in to Reins`),
    problem,
    provider,
    h("label", { for: "key" }, t`API key or JWT`),
    key,
    h("button", t`Sign in`),
    h("p.faint", t`Or run ${code("reins console")} for a one-time link.`)));
}
