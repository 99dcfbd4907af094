// Signing in with a key, a link or the identity provider, and signing out.

import { ApiError, CSRF_TOKEN, endSession, send } from "./api.js";
import { t } from "./i18n.js";

/** Where the tab keeps its secrets while it is at the provider. */
const ATTEMPT = "reins.sign-in";
const OWNER = "reins.owner";

/** `proof` is `{ key }`, `{ link }` or `{ code }`. */
export async function signIn(proof) {
  const response = await send("POST", "session", JSON.stringify(proof));
  localStorage.setItem(CSRF_TOKEN, (await response.json()).csrfToken);
}

/** Discards the tab's drafts of messages if they are someone else's. */
export function claimDrafts({ tenant, user }) {
  const owner = JSON.stringify([tenant, user]);
  if (sessionStorage.getItem(OWNER) !== owner) sessionStorage.clear();
  sessionStorage.setItem(OWNER, owner);
}

export async function signOut() {
  await send("DELETE", "session", "{}").catch((error) => {
    if (error.code !== "unauthenticated") throw error;
  });
  sessionStorage.clear();
  endSession();
}

/** The address of the identity provider's page, or null if the gateway has none. */
export async function providerUrl() {
  return (await (await send("POST", "provider", "{}")).json()).authorizationUrl;
}

export async function goToProvider(authorizationUrl) {
  const [state, verifier] = [randomText(), randomText()];
  const challenge = base64url(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier)));
  const redirectUrl = location.origin + location.pathname;
  sessionStorage.setItem(ATTEMPT, JSON.stringify({ state, verifier, redirectUrl, page: location.hash }));
  const url = new URL(authorizationUrl);
  const parameters = { state, redirect_uri: redirectUrl, code_challenge: challenge, code_challenge_method: "S256" };
  for (const [name, value] of Object.entries(parameters)) url.searchParams.set(name, value);
  location.assign(url);
}

/** Signs in if the provider has just sent the browser back, and restores the page that was asked for. */
export async function returnFromProvider() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return;
  const { state, verifier, redirectUrl, page = "#/" } = JSON.parse(sessionStorage.getItem(ATTEMPT)) ?? {};
  sessionStorage.removeItem(ATTEMPT);
  history.replaceState(null, "", location.pathname + page);
  const refusal = (message) => new ApiError({ code: "unauthenticated", message });
  if (answer.get("state") !== state) throw refusal(t`That sign-in did not begin in this tab. Sign in again.`);
  if (answer.has("error")) throw refusal(t`The identity provider has refused: ${answer.get("error_description") ?? answer.get("error")}`);
  await signIn({ code: { code: answer.get("code") ?? "", verifier, redirectUrl } });
}

const base64url = (bytes) => btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

const randomText = () => base64url(crypto.getRandomValues(new Uint8Array(32)));
