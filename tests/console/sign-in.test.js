// Links, keys and the identity provider.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import Provider from "oidc-provider";
import { button, go, mesh, page, say, section, signedIn, useConsole, visitor } from "./harness.js";

const SECRET = "a secret: with +odd% characters";
const server = createServer().unref();
const grants = [];
let issuer;

useConsole(async () => {
  await once(server.listen(0, "127.0.0.1"), "listening");
  issuer = `http://127.0.0.1:${server.address().port}`;
  return { REINS_OIDC_ISSUER: issuer, REINS_OIDC_AUDIENCE: "reins", REINS_OIDC_CLIENT_ID: "reins", REINS_OIDC_CLIENT_SECRET: SECRET, REINS_OIDC_DEFAULT_TENANT: "default" };
});

/** A real OpenID provider, whose tokens last three seconds and whose refresh tokens work once. */
function startProvider() {
  const provider = new Provider(issuer, {
    clients: [{ client_id: "reins", client_secret: SECRET, redirect_uris: [new URL("./", mesh.link).href], grant_types: ["authorization_code", "refresh_token"] }],
    pkce: { required: () => true },
    issueRefreshToken: () => true,
    rotateRefreshToken: true,
    ttl: { IdToken: 3 },
  });
  provider.on("grant.success", (context) => grants.push(context.oidc.params.grant_type));
  server.removeAllListeners("request").on("request", provider.callback());
}

async function signInWith(key, on) {
  await on.getByLabel("API key").fill(key);
  await on.keyboard.press("Enter");
}

test("the identity provider signs a user in at the page that they asked for, and renews their token", async () => {
  startProvider();
  const own = await visitor();
  await own.goto(new URL("#/runs", mesh.link).href);
  await button("Sign in with your identity provider", own).click();
  await own.locator("[name=login]").fill("amara");
  await own.locator("[name=password]").fill("any");
  await own.keyboard.press("Enter");
  await button("Continue", own).click();
  await own.getByText("Your runs, newest first").waitFor();
  assert.equal(await own.locator(".who strong").innerText(), "amara");
  assert.equal(new URL(own.url()).search, "");

  // The inbox's stream ends with the token, and so asks for the next.
  await own.waitForResponse((response) => response.request().method() === "PUT" && response.ok());
  await go("chat?agent=support", own);
  await say("Where is order 10400?", own);
  await own.getByText("Order 10400 has shipped.").waitFor();
  assert.deepEqual(grants.slice(0, 2), ["authorization_code", "refresh_token"]);
});

test("a code that this tab did not ask for signs nobody in, and a refusal is named", async () => {
  const own = await visitor();
  await own.goto(new URL("?code=planted&state=planted", mesh.link).href);
  await own.getByText("That sign-in did not begin in this tab").waitFor();
  await button("Sign in with your identity provider", own).click();
  await own.getByRole("link", { name: "Cancel" }).click();
  await own.getByText("The identity provider has refused: End-User aborted").waitFor();
});

test("the link of `reins up` signs in once, and leaves no secret in the address", async () => {
  assert.equal(new URL(page.url()).hash, "#/");
  assert.equal(await page.evaluate(() => document.cookie), "");
  const second = await visitor();
  await second.goto(mesh.link);
  await second.getByText("This link has been used or has expired").waitFor();
});

test("a used link says whose session it has left in place", async () => {
  const own = await signedIn({ user: "li", role: "user" });
  await own.goto(mesh.link);
  await own.getByText("That link did not sign you in. You are still li of the tenant default.").waitFor();
});

test("over TLS a user signs in with a key, sees only their own, and is signed out when it is revoked", async () => {
  const { key, secret } = await mesh.reins(["keys", "create", "--user", "li", "--role", "user"]);
  const own = await visitor({ ignoreHTTPSErrors: true });
  await own.goto(mesh.address);
  await signInWith("wrong", own);
  await own.getByText("The API key is not known here").waitFor();
  await own.getByLabel("API key").fill("r");
  await own.getByText("The API key is not known here").waitFor({ state: "hidden" });
  await signInWith(secret, own);
  await section("Chat", own).click();
  await own.getByRole("combobox").selectOption("support");
  await own.getByText("Talk to support").waitFor();
  await say("Where is order 10400?", own);
  await own.getByText("Order 10400 has shipped.").waitFor();

  await section("Runs", own).click();
  await own.locator("tbody").getByRole("link", { name: "Where is order 10400?" }).waitFor();
  assert.equal(await own.locator("tbody tr").count(), 1);
  await own.goto(`${mesh.address}/console/#/experiments`);
  await own.getByText("You do not have access to this").waitFor();

  await mesh.reins(["keys", "revoke", key.id]);
  await own.getByText("The API key was revoked").waitFor();
});

test("signing out ends the session", async () => {
  await button("Sign out").click();
  await page.getByRole("heading", { name: "Sign in to Reins" }).waitFor();
  assert.deepEqual(await page.context().cookies(), []);
});
