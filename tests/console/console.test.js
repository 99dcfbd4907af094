// The console as a person uses it, in Chromium against a real mesh. The tests share the mesh.

import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";
import { launch, openPage } from "./browser.js";
import { startMesh } from "./mesh.js";
import { MARKUP, openShop, question } from "./shop.js";

let mesh, shop, browser, page;
const visitors = [];

async function visitor(options) {
  visitors.push(await openPage(browser, options));
  return visitors.at(-1).page;
}

/** Opens a page, and waits until the one before it is gone, whose buttons may have the same names. */
async function go(path) {
  const before = await page.waitForSelector("main > *");
  const url = new URL(`#/${path}`, mesh.link).href;
  if (url === page.url()) return;
  await page.goto(url);
  await before.waitForElementState("hidden");
}

const section = (name, on = page) => on.getByRole("navigation", { name: "Sections" }).getByRole("link", { name });
const button = (name, within = page) => within.getByRole("button", { name, exact: true });
const step = (name) => page.getByRole("treeitem", { name });
const inspector = () => page.getByRole("complementary");
const ask = (input, ...options) => mesh.reins(["run", "support", input, ...options]);

async function openChat(agent = "support") {
  await go(`chat?agent=${agent}`);
  await page.getByText(`Talk to ${agent}`).waitFor();
}

async function say(text, on = page) {
  await on.getByLabel("Message").fill(text);
  await on.keyboard.press("Enter");
}

async function signInWith(key, on) {
  await on.getByLabel("API key").fill(key);
  await on.keyboard.press("Enter");
}

/** Answers the page's next call of a method with an error, in the gateway's place. */
function refuseOnce(method, { status, code, reason, message }) {
  const json = { code, message, details: [{ type: "google.rpc.ErrorInfo", debug: { reason } }] };
  return page.route(`**/reins.v1.${method}`, (route) => route.fulfill({ status, json }), { times: 1 });
}

before(async () => {
  [mesh, browser] = await Promise.all([startMesh(), launch()]);
  shop = await openShop(mesh);
  page = await visitor();
  await page.goto(mesh.link);
  await page.getByRole("heading", { name: "Overview" }).waitFor();
});

afterEach(async () => {
  await page.unrouteAll();
  assert.deepEqual(visitors.flatMap(({ problems }) => problems.splice(0)), []);
});

after(async () => {
  await browser?.close();
  await mesh?.stop();
});

test("the link of `reins up` signs in once, and leaves no secret in the address", async () => {
  assert.equal(new URL(page.url()).hash, "#/");
  assert.equal(await page.evaluate(() => document.cookie), "");
  const second = await visitor();
  await second.goto(mesh.link);
  await second.getByText("This link has been used or has expired").waitFor();
  await second.close();
});

test("empty pages and a missing run say what to do", async () => {
  for (const [path, advice] of [
    ["", "No runs in this period"],
    ["runs", "No runs yet"],
    ["inbox", "Nothing is waiting"],
    ["experiments", "No experiments yet"],
    ["quality", "Choose a longer period or another agent"],
    ["runs/nothing", "Not found"],
    ["constructor", "There is no such page"],
  ]) {
    await go(path);
    await page.getByText(advice).first().waitFor();
  }
});

test("a chat's call is approved in the inbox with its exact arguments, and the trace shows it", async () => {
  await openChat();
  await say("请退款 10482");
  await page.locator(".turn .pending").waitFor();
  const conversation = page.url();

  await section("Inbox 1").click();
  await page.getByRole("heading", { name: "Inbox" }).waitFor();
  const card = page.getByRole("article", { name: "refund" });
  // A JavaScript number would end in 2.
  assert.match(await card.locator("pre").innerText(), /"payment": 9007199254740993,[^]*茶壶送达时已破损/);
  assert.equal(shop.refunds.length, 0);
  await button("Approve", card).click();
  await page.getByText("Nothing is waiting").waitFor();

  await page.goto(conversation);
  await page.getByText('The payment service says: {"refunded":true}').waitFor();
  assert.equal(shop.refunds.length, 1);
  await button("Good answer").click();
  await page.getByText("Saved").waitFor();

  await page.getByRole("link", { name: "Trace" }).click();
  await step("Approved by admin").waitFor();
  await page.getByRole("cell", { name: "approved_before_write" }).waitFor();
  assert.equal(await button("Good answer").getAttribute("aria-pressed"), "true");
});

test("an approval shows invisible characters, and a denial in the chat reaches the model", async () => {
  await openChat();
  await say("Pay \u202Eecila");
  const card = page.getByRole("article", { name: "refund" });
  assert.match(await card.locator("pre").innerText(), /"payee": "U\+202Eecila"/);
  await card.getByRole("textbox").fill("收款人不对");
  await button("Deny", card).click();
  await page.locator(".answer", { hasText: "收款人不对" }).waitFor();
  assert.equal(shop.refunds.length, 1);
});

test("markup in a tool's result, an answer and a question stays text", async () => {
  const isInert = async () => {
    assert.equal(await page.locator("#planted").count(), 0);
    assert.equal(await page.evaluate(() => window.planted), undefined);
  };
  await openChat();
  await say(`Order 666 ${MARKUP}`);
  await page.locator(".answer", { hasText: MARKUP }).waitFor();
  await isInert();

  await page.getByRole("link", { name: "Trace" }).click();
  await step(/^find_order/).click();
  await inspector().getByText(MARKUP).waitFor();
  assert.match(await inspector().innerText(), /"青瓷茶壶"/, "the tool's escapes are decoded");
  await isInert();

  await section("Runs").click();
  await page.getByRole("link", { name: MARKUP }).waitFor();
  await isInert();
});

test("the policy refuses markup even from the page's own code", async () => {
  const outcome = await page.evaluate(() => {
    try {
      return (document.createElement("div").innerHTML = "<b>");
    } catch (error) {
      return error.name;
    }
  });
  assert.equal(outcome, "TypeError");
  visitors[0].problems.length = 0;
});

test("a trace shows its child run and what was recalled, and works by keyboard", async () => {
  const run = await ask("我的订单快递还没到：10482");
  await go(`runs/${run.id}`);
  await step(/^track_parcel.*2208/).waitFor();
  await page.getByRole("tree").focus();
  await page.keyboard.press("ArrowDown");
  await inspector().getByText("订单的快递请放在前台").waitFor();

  await page.keyboard.press("End");
  await inspector().getByText("抱歉让您久等了").waitFor();
  await page.keyboard.press("Home");
  await page.keyboard.press("ArrowLeft");
  assert.equal(await page.getByRole("treeitem").count(), 1);
  await page.keyboard.type("gi");
  await page.getByRole("heading", { name: "Inbox" }).waitFor();
});

test("a trace outlasts a rate limit, and a child that does not exist yet", async () => {
  await refuseOnce("RunService/WatchRun", { status: 429, code: "resource_exhausted", reason: "RATE_LIMITED", message: "too many calls" });
  await refuseOnce("RunService/ListRunEvents", { status: 404, code: "not_found", reason: "RUN_NOT_FOUND", message: "there is no run" });
  const run = await mesh.reins(["run", "manager", "Have 10490 refunded"]);
  const missed = page.waitForResponse((response) => response.status() === 404);
  await go(`runs/${run.id}`);
  await missed;
  await button("Deny").click();
  await step("Denied by admin").waitFor();
  await page.getByRole("heading", { name: "Scores" }).waitFor();
  assert.equal(await page.getByRole("alert").count(), 0);
});

test("a failed run opens at the step where it failed", async () => {
  const run = await ask("The invoice for 10417, please");
  await go(`runs/${run.id}`);
  await inspector().getByRole("heading", { name: "Model refused" }).waitFor();
  await button("Next failure").click();
  await inspector().getByRole("heading", { name: "send_invoice" }).waitFor();
});

test("a waterfall stays live across crashes of the runtime and the gateway", async () => {
  const run = await ask("Refund 10483");
  await go(`runs/${run.id}`);
  await step("Waits for approval").waitFor();
  // The page cannot reconnect until the test has seen that it says so.
  await page.route("**/reins.v1.RunService/Watch*", (route) => route.abort());
  await mesh.crash("runtime");
  await page.getByText("Reconnecting").waitFor();
  await page.unrouteAll();
  await page.getByText("Reconnecting").waitFor({ state: "hidden" });
  await mesh.crash("gateway");
  await mesh.reins(["deny", run.id]);
  await step("Denied by admin").waitFor();
  await step("Step 3").waitFor();
  await page.getByRole("heading", { name: "Scores" }).waitFor();
  assert.equal(await step("Step 1").count(), 1);
  await section(/^Inbox$/).waitFor();
});

test("an unknown outcome is resolved in the inbox", async () => {
  await go("inbox");
  const run = await ask("Please collect the return");
  const card = page.getByRole("article", { name: "book_pickup" });
  await card.getByRole("textbox").fill("pickup 7741");
  // It cannot be resolved before the write's deadline.
  const wait = Date.parse(run.pendingCalls[0].resolveAfterTime) - Date.now();
  await page.waitForTimeout(Math.max(wait, 0) + 50);
  await button("It happened", card).click();
  await card.waitFor({ state: "detached" });
  await go(`runs/${run.id}`);
  await inspector().getByText(/The pickup is booked:.*pickup 7741/s).waitFor();
});

test("a reply resumes after a break without repeating itself, and can be stopped", async () => {
  await openChat("poet");
  await say("静夜思");
  await page.locator(".answer", { hasText: "床前明月光" }).waitFor();
  await mesh.crash("gateway");
  shop.recite("疑是地上霜。");
  assert.equal(await page.locator(".answer", { hasText: "地上霜" }).innerText(), "床前明月光，疑是地上霜。");

  await say("Too soon");
  await button("Stop").click();
  await page.locator(".turn .notice", { hasText: /cancel/i }).waitFor();
  assert.equal(await page.locator(".turn").count(), 1);
  assert.equal(await page.getByLabel("Message").inputValue(), "Too soon");
});

test("a chat still works with more open turns than the browser has connections", async () => {
  await mesh.reins(["run", "poet", "静夜思", "--session", "queue", "--detach"]);
  for (let order = 1; order <= 7; order += 1) await ask(`Order ${order}00`, "--session", "queue", "--detach");
  await go("chat?agent=support&conversation=queue");
  await page.locator(".answer", { hasText: "床前明月光" }).waitFor();
  await button("Stop", page.locator(".turn").first()).click();
  await page.getByText("Order 700 has shipped.").waitFor();
});

test("the axis of a long run follows the steps in view", async () => {
  const run = await mesh.reins(["run", "bookkeeper", "Reconcile December"]);
  await go(`runs/${run.id}`);
  await inspector().getByRole("heading", { name: "Turn limit" }).waitFor();
  await inspector().getByText(/messages dropped/).waitFor();
  await page.locator(".axis").getByText(/^\+/).first().waitFor();
  const start = async () => (await step("Step 96").locator(".bar").boundingBox()).x;
  const zoomed = await start();
  await page.getByLabel("Zoom to these steps").uncheck();
  assert.ok((await start()) > zoomed);
});

test("runs are filtered and paged", async () => {
  for (let batch = 0; batch < 4; batch += 1) {
    await Promise.all(Array.from({ length: 13 }, (_, at) => ask(question(100 * batch + at + 100), "--user", "mei")));
  }
  await go("runs");
  await page.getByLabel("User").fill("mei");
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: "Clear" }).waitFor();
  assert.equal(await page.locator("tbody tr").count(), 50);
  await page.getByRole("link", { name: "Next page" }).click();
  await page.getByRole("link", { name: "First page" }).waitFor();
  assert.equal(await page.locator("tbody tr").count(), 2);
  await page.getByLabel("State").selectOption("Failed");
  await page.getByText("No run matches").waitFor();
});

test("two experiments are compared case by case", async () => {
  await shop.experiment("Careful");
  await shop.worsen();
  await shop.experiment("Hasty");
  await section("Experiments").click();
  await page.getByLabel("Compare Hasty").check();
  await page.getByLabel("Compare Careful").check();
  await button("Compare").click();
  await page.getByText("Of 12 cases in both, the candidate broke 6 and fixed 0.").waitFor();
  assert.match(await page.getByRole("row", { name: "Task completion" }).innerText(), /100%\s+50%\s+−50 pts/);
  const broken = page.getByRole("row", { name: "order-10481" });
  assert.match(await broken.innerText(), /Broken[^]*Passed[^]*Failed/);
  await button("Answers", broken).click();
  await broken.getByText("Order 10481 has shipped.").waitFor();
  await broken.getByText("It should be on its way.", { exact: true }).waitFor();
  await broken.getByRole("link", { name: "Trace" }).last().click();
  await inspector().getByText("It should be on its way.").waitFor();
});

test("a fall in quality fires an alert, which leads to the chart", async () => {
  await Promise.all(Array.from({ length: 24 }, (_, at) => ask(question(501 + 2 * at))));
  await section("Overview").click();
  await page.locator(".card", { hasText: "Firing alerts" }).getByRole("link", { name: "support v2" }).first().click();
  await page.getByRole("group", { name: "Task completion over time" }).focus();
  await page.locator(".readout", { hasText: /v2\s*0%/ }).waitFor();
});

test("over TLS a user signs in with a key, sees only their own, and is signed out when it is revoked", async () => {
  const { key, secret } = await mesh.reins(["keys", "create", "--user", "li", "--role", "user"]);
  const own = await visitor({ ignoreHTTPSErrors: true });
  await own.goto(mesh.address);
  await signInWith("wrong", own);
  await own.getByText("The API key is not known here").waitFor();
  await signInWith(secret, own);
  await section("Chat", own).click();
  await own.getByLabel("Agent").fill("support");
  await own.keyboard.press("Enter");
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

test("an approver is offered only the inbox, and decides on another's call there", async () => {
  const { secret } = await mesh.reins(["keys", "create", "--user", "wang", "--role", "approver"]);
  const run = await ask("Refund 10485");
  const own = await visitor();
  await own.goto((await mesh.reins(["console", "--api-key", secret])).url);
  await section("Inbox", own).click();
  assert.equal(await section(/Runs|Chat/, own).count(), 0);
  const card = own.getByRole("article", { name: "refund" });
  await card.getByText("support").waitFor();
  assert.equal(await card.getByRole("link").count(), 0, "they may not read the run");
  await button("Deny", card).click();
  await go(`runs/${run.id}`);
  await step("Denied by wang").waitFor();
});

test("signing out ends the session", async () => {
  await button("Sign out").click();
  await page.getByRole("heading", { name: "Sign in to Reins" }).waitFor();
  assert.deepEqual(await page.context().cookies(), []);
});
