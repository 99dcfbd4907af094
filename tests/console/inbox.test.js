// Deciding on calls that wait.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ask, button, go, inspector, mesh, openChat, page, refuseOnce, say, section, shop, signedIn, step, useConsole } from "./harness.js";

useConsole();

const cardOf = (text, on = page) => on.locator(".pending", { hasText: text });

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
  await card.getByText("Succeeded").waitFor();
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
  await page.locator(".call", { hasText: /Denied by admin\s*收款人不对/ }).waitFor();
  assert.equal(shop.refunds.length, 1);
});

test("a call that someone else decides keeps its place, so the next is not approved by mistake", async () => {
  const [first, second] = [await ask("Pay Ada"), await ask("Pay Bo")];
  await go("inbox");
  const [before, box] = [shop.refunds.length, await button("Approve", cardOf("Ada")).boundingBox()];
  const place = await cardOf("Bo").boundingBox();
  await page.mouse.move(box.x + box.width / 2, box.y + box.height / 2);
  await mesh.reins(["deny", first.id, "--comment", "Not on the list"]);
  await cardOf(/Ada[^]*Denied by admin\s*Not on the list/).waitFor();
  await page.mouse.down();
  await page.mouse.up();
  assert.deepEqual(await cardOf("Bo").boundingBox(), place);

  // Clearing does move the next call, here under the pointer.
  await button("Clear finished calls").press("Enter");
  await cardOf("Ada").waitFor({ state: "detached" });
  await page.mouse.down();
  await page.mouse.up();
  await cardOf("Bo").getByText("This has just moved under the pointer, so nothing was done").waitFor();
  assert.equal((await mesh.reins(["runs", "show", second.id])).state, "RUN_STATE_WAITING");
  assert.equal(shop.refunds.length, before);
  await mesh.reins(["deny", second.id]);
});

test("a call that takes the place of the last, on a run's page or in the chat, is not approved by a waiting pointer", async () => {
  const small = await signedIn({ viewport: { width: 1440, height: 560 } });
  for (const place of [(run) => `runs/${run.id}`, (run) => `chat?conversation=${run.conversationId}`]) {
    const [run, before] = [await ask("Pay twice"), shop.refunds.length];
    await go(place(run), small);
    await button("Approve", cardOf("Ada", small)).hover();
    await mesh.reins(["deny", run.id]);
    await button("Approve", cardOf("Eve", small)).waitFor();
    await cardOf(/Ada[^]*Denied by admin/, small).waitFor();
    await small.mouse.down();
    await small.mouse.up();
    await mesh.reins(["deny", run.id]);
    await cardOf(/Eve[^]*Denied by admin/, small).waitFor();
    assert.equal(shop.refunds.length, before);
  }
});

test("a denial that comes after an approval says for good that the write goes ahead", async () => {
  for (const place of [() => "inbox", (run) => `runs/${run.id}`, (run) => `chat?conversation=${run.conversationId}`]) {
    const run = await ask("Pay Cy");
    await go(place(run));
    // The approval lands between the click and its arrival.
    await page.route("**/reins.v1.RunService/DecideCall", (route) => mesh.reins(["approve", run.id]).then(() => route.continue()), { times: 1 });
    await button("Deny", cardOf("Cy")).click();
    await cardOf("Cy").getByText("Succeeded").waitFor();
    await mesh.reins(["runs", "watch", run.id]);
    assert.match(await cardOf("Cy").innerText(), /Approved by admin[^]*Your denial came too late. The call had been approved, so the write goes ahead/);
  }
});

test("a list that cannot be read is an error until it can, and never an empty inbox", async () => {
  const run = await ask("Pay Dee");
  await page.route("**/reins.v1.RunService/ListPendingCalls", (route) => route.fulfill({ status: 500, json: { code: "internal", message: "the journal is damaged" } }));
  await go("inbox");
  await page.reload();
  await page.getByText("The journal is damaged").waitFor();
  assert.equal(await page.getByText("Nothing is waiting").count(), 0);
  await section("Inbox ?").waitFor();
  await page.unrouteAll();
  await cardOf("Dee").waitFor();
  await page.getByText("The journal is damaged").waitFor({ state: "hidden" });

  await refuseOnce("RunService/DecideCall", { status: 503, code: "unavailable", message: "the runtime is restarting" });
  await cardOf("Dee").getByRole("textbox").fill("Half a thought");
  await button("Approve", cardOf("Dee")).click();
  await page.getByText(/The runtime is restarting|That was not confirmed/).waitFor();
  const other = await ask("Pay Eve");
  await cardOf("Eve").waitFor();
  await page.getByText("That was not confirmed. Try again.").waitFor();
  assert.equal(await cardOf("Dee").getByRole("textbox").inputValue(), "Half a thought");
  for (const { id } of [run, other]) await mesh.reins(["deny", id]);
});

test("an unknown outcome is resolved in the inbox, and the run says by whom", async () => {
  await go("inbox");
  const run = await ask("Please collect the return");
  const card = page.getByRole("article", { name: "book_pickup" });
  await card.getByRole("textbox").fill("pickup 7741");
  await button("It happened", card).click();
  await card.getByText("It took effect, says admin").waitFor();
  await go(`runs/${run.id}`);
  await inspector().getByText(/The pickup is booked:.*pickup 7741/s).waitFor();
  await step(/^book_pickup It took effect, says admin/).waitFor();
  await step(/^Outcome unknown It took effect, says admin/).waitFor();
});

test("only who may decide is offered Approve, and they see what led to the call", async () => {
  const [customer, supervisor] = [await signedIn({ user: "li", role: "user" }), await signedIn({ user: "wang", role: "supervisor" })];
  await openChat("support", customer);
  await customer.locator("input[type=file]").setInputFiles(shop.photo);
  await say("Credit for the cracked teapot of 10482", customer);
  await customer.getByText("Someone with the role supervisor decides this.").waitFor();
  assert.equal(await button("Approve", customer).count(), 0);
  await go("inbox", customer);
  await customer.getByText("What led to this").click();
  await customer.getByText("Credit for the cracked teapot").waitFor();
  assert.equal(await customer.getByText("The rules looked up").count(), 0);
  await customer.goBack();

  await section("Inbox", supervisor).click();
  assert.equal(await section(/Runs|Chat/, supervisor).count(), 0);
  const card = supervisor.getByRole("article", { name: "credit" });
  await card.getByText("What led to this").click();
  await card.getByText("Credit for the cracked teapot").waitFor();
  assert.equal(await card.getByRole("img", { name: "teapot.png" }).evaluate((image) => image.decode().then(() => image.naturalWidth)), 160);
  assert.match(await card.locator(".part", { hasText: "The rules looked up" }).innerText(), /find_order[^]*"total": 259/);
  assert.equal(await card.getByRole("link").count(), 0, "they may not read the run");
  await button("Approve", card).click();
  await card.getByText(/Succeeded/).waitFor();
  await customer.locator(".turn").first().locator(".call", { hasText: /Succeeded\s*Approved by wang/ }).waitFor();

  await say("Credit for 10483 too", customer);
  await button("Withdraw", customer).click();
  await customer.locator(".call", { hasText: "Withdrawn" }).first().waitFor();
});
