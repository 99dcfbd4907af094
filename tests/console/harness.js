// What the tests of one file share: a real mesh with the shop on it, and an admin's page in Chromium.

import assert from "node:assert/strict";
import { after, afterEach, before } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { launch, openPage } from "./browser.js";
import { PATIENCE, startMesh } from "./mesh.js";
import { openShop } from "./shop.js";

export let mesh, shop, page;
export const visitors = [];
let browser;

/** `settings` gives more of the mesh's environment. */
export function useConsole(settings = () => ({})) {
  before(async () => {
    [mesh, browser] = await Promise.all([startMesh(await settings()), launch()]);
    shop = await openShop(mesh);
    page = await visitor();
    await page.goto(mesh.link);
    await page.getByRole("heading", { name: "Overview" }).waitFor();
  });
  afterEach(async () => {
    await page.unrouteAll();
    const problems = visitors.flatMap(({ problems }) => problems.splice(0));
    await Promise.all(visitors.splice(1).map(({ page }) => page.context().close()));
    assert.deepEqual(problems, []);
  });
  after(async () => {
    await browser?.close();
    await mesh?.stop();
  });
}

export async function visitor(options) {
  visitors.push(await openPage(browser, options));
  return visitors.at(-1).page;
}

/** The page of someone with a key of their own, or of the admin once more. */
export async function signedIn({ user, role, ...options } = {}) {
  const key = user ? ["--api-key", (await mesh.reins(["keys", "create", "--user", user, "--role", role])).secret] : [];
  const own = await visitor(options);
  await own.goto((await mesh.reins(["console", ...key])).url);
  await own.locator("main h1").waitFor();
  return own;
}

/** Opens a page, and waits until the one before it is gone, whose buttons may have the same names. */
export async function go(path, on = page) {
  const before = await on.waitForSelector("main > *");
  await on.evaluate((hash) => {
    history.pushState(null, "", hash);
    dispatchEvent(new Event("hashchange"));
  }, `#/${path}`);
  await before.waitForElementState("hidden");
}

export const section = (name, on = page) => on.getByRole("navigation", { name: "Sections" }).getByRole("link", { name });
export const button = (name, within = page) => within.getByRole("button", { name, exact: true });
export const step = (name) => page.getByRole("treeitem", { name });
export const inspector = () => page.getByRole("complementary");
export const ask = (input, ...options) => mesh.reins(["run", "support", input, ...options]);

export async function openChat(agent = "support", on = page) {
  await go(`chat?agent=${agent}`, on);
  await on.getByText(`Talk to ${agent}`).waitFor();
}

export const message = (on = page) => on.getByRole("textbox", { name: "Message", exact: true });

export async function say(text, on = page) {
  await message(on).fill(text);
  await on.keyboard.press("Enter");
}

/** Answers the page's next call of a method with an error, in the gateway's place. */
export function refuseOnce(method, { status, code, reason, message }) {
  const json = { code, message, details: [{ type: "google.rpc.ErrorInfo", debug: { reason } }] };
  return page.route(`**/reins.v1.${method}`, (route) => route.fulfill({ status, json }), { times: 1 });
}

export async function until(holds) {
  for (const start = Date.now(); !(await holds()); await sleep(100)) assert.ok(Date.now() - start < PATIENCE, `${holds} never held`);
}
