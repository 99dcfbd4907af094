// A run as a trace, and lists of runs.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ask, button, go, inspector, mesh, page, refuseOnce, section, shop, step, until, useConsole } from "./harness.js";
import { question } from "./shop.js";

useConsole();

async function select(name) {
  await page.getByRole("tree").press("Home");
  while (await step(name).count() === 0) await page.keyboard.press("PageDown");
  await step(name).click();
}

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
  const run = await mesh.reins(["run", "manager", "Refund 10490"]);
  const missed = page.waitForResponse((response) => response.status() === 404);
  await go(`runs/${run.id}`);
  await missed;
  await button("Deny").click();
  await step(/^refund Denied by admin/).waitFor();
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
  await step(/^Needs approval/).waitFor();
  // The page cannot reconnect until the test has seen that it says so.
  await page.route("**/reins.v1.RunService/Watch*", (route) => route.abort());
  await mesh.crash("runtime");
  await page.getByText("Reconnecting").waitFor();
  await page.unrouteAll();
  await page.getByText("Reconnecting").waitFor({ state: "hidden" });
  await mesh.crash("gateway");
  await mesh.reins(["deny", run.id]);
  await step(/^refund Denied by admin/).waitFor();
  await step("Step 3").waitFor();
  await page.getByRole("heading", { name: "Scores" }).waitFor();
  assert.equal(await step("Step 1").count(), 1);
  await section(/^Inbox$/).waitFor();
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

test("a late step shows its own prompt and tokens, and the result that was cut", async () => {
  const run = await mesh.reins(["run", "auditor", "Reconcile December"]);
  const { events } = await mesh.reins(["runs", "show", run.id, "--events"]);
  const tokens = Number(events.find(({ modelReplied }) => modelReplied?.step === 73).modelReplied.usage.inputTokens);
  await go(`runs/${run.id}`);
  await inspector().getByRole("heading", { name: "Turn limit" }).waitFor();
  await select(/^Step 39 /);
  await inspector().getByText("Nothing has been dropped or cut").waitFor();
  await select(/^Step 73 /);
  await inspector().getByText(`The prompt of step 73 had ${tokens.toLocaleString("en")} tokens`).waitFor();
  await inspector().getByText("The end of 1 long result of find_order").waitFor();
  assert.deepEqual(JSON.parse(await inspector().locator(".prompt").textContent()), await mesh.reins(["runs", "prompt", run.id, "--step", "73"]));
});

test("a write shows each send and its verdict, in flight, unknown and settled", async () => {
  const flying = await ask("Dispatch it", "--detach");
  await go(`runs/${flying.id}`);
  await step(/^dispatch Sent, no answer yet/).waitFor();
  await button("Cancel run").click();
  await step(/^dispatch It may have taken effect/).waitFor();

  const resent = await ask("Restock it");
  await go(`runs/${resent.id}`);
  await step(/^restock Outcome unknown/).click();
  assert.equal(await step(/^Send \d No clear answer/).count(), 3);
  await inspector().getByText("Sent 3 times").waitFor();
  assert.match(await mesh.text(["runs", "show", resent.id]), /sent 3 times[^]*now outcome unknown/);
  await button("It did not happen").click();
  await step(/^restock It had no effect, says admin/).waitFor();

  const settled = await ask("A voucher, please");
  await go(`runs/${settled.id}`);
  await step(/^voucher It took effect, as the read find_voucher found/).waitFor();
  await step(/^Read find_voucher Happened/).waitFor();
  assert.match(await mesh.text(["runs", "show", settled.id]), /took effect in .*settled by find_voucher/);
});

test("the wait of a cancelled run is unanswered, and a queue is no running time", async () => {
  const first = await mesh.reins(["run", "poet", "静夜思", "--session", "queue", "--detach"]);
  const second = await ask("Pay Ada", "--session", "queue", "--detach");
  await go(`runs/${second.id}`);
  const runningTime = page.locator(".stat", { hasText: "Running time" });
  await runningTime.getByText(/and [2-9][\d.]* s in the queue/).waitFor();
  assert.equal(await runningTime.locator("strong").innerText(), "0 ms");
  await mesh.reins(["runs", "cancel", first.id]);
  await step(/^Needs approval/).waitFor();
  await button("Cancel run").click();
  await step(/^Needs approval Unanswered/).click();
  assert.doesNotMatch(await inspector().innerText(), /Answered/);
  const run = await mesh.reins(["runs", "show", second.id]);
  assert.ok(parseFloat(run.runningTime) * 1000 <= Date.parse(run.endTime) - Date.parse(run.createTime) - 2000);
});

test("a step is forked with another model or with the drafts, and shown beside the original", async () => {
  await shop.draft();
  const run = await ask("Where is order 10400?");
  const side = (name) => page.getByRole("region", { name });
  for (const [choose, expected] of [
    [() => inspector().getByRole("combobox").selectOption("terse"), /terse[^]*Shipped\./],
    [() => inspector().getByLabel("Use the newest drafts").check(), /v2 \(with drafts\)[^]*Dear customer/],
  ]) {
    await go(`runs/${run.id}`);
    await step(/^Step 2/).click();
    await inspector().getByText("Fork from this step").click();
    await choose();
    await button("Fork").click();
    await page.getByRole("heading", { name: "A fork at step 2" }).waitFor();
    await side("Fork").getByText("Succeeded").waitFor();
    assert.match(await side("Fork").innerText(), expected);
    await side("Original").getByText("Order 10400 has shipped.").waitFor();
  }
});

test("runs are found by a child's agent, by their ending, and by days", async () => {
  await go("runs?agent=logistics");
  await page.getByRole("row", { name: /Where are the parcels of order 10482.*Child/ }).waitFor();
  assert.equal((await mesh.reins(["runs", "list", "--agent", "logistics"])).runs.length, 1);

  await go("");
  await page.getByRole("link", { name: /^Model refused/ }).click();
  await page.getByRole("heading", { name: "Runs", exact: true }).waitFor();
  assert.deepEqual(await page.locator("tbody .badge").allInnerTexts(), ["Model refused"]);

  const { runs: [{ createTime }] } = await mesh.reins(["runs", "list", "--ending", "model-refused"]);
  const day = (later) => new Date(Date.parse(createTime) + later * 86_400_000).toLocaleDateString("sv");
  for (const [from, to, count] of [[-2, -1, 0], [0, 0, 1], [1, 2, 0]]) {
    await page.getByLabel("From", { exact: true }).fill(day(from));
    await page.getByLabel("To", { exact: true }).fill(day(to));
    await until(async () => await page.locator("[aria-busy]").count() === 0 && await page.locator("tbody tr").count() === count);
    const listed = await mesh.reins(["runs", "list", "--ending", "model-refused", "--from", day(from), "--to", day(to)]);
    assert.equal(listed.runs?.length ?? 0, count);
  }
});

test("letters that are typed while a filter is applied stay", async () => {
  await go("runs");
  let release;
  const held = new Promise((resolve) => (release = resolve));
  await page.route("**/reins.v1.RunService/ListRuns", (route) => held.then(() => route.continue()), { times: 1 });
  await page.getByLabel("Agent").fill("nobody");
  await page.keyboard.press("Tab");
  await page.keyboard.type("am");
  release();
  await page.getByText("No run matches").waitFor();
  await page.keyboard.type("ara");
  assert.equal(await page.getByLabel("User").inputValue(), "amara");
});

test("runs are filtered and paged", async () => {
  for (let batch = 0; batch < 4; batch += 1) {
    await Promise.all(Array.from({ length: 13 }, (_, at) => ask(question(100 * batch + at + 100), "--user", "mei")));
  }
  await go("runs");
  await page.getByLabel("User").fill("mei");
  await page.keyboard.press("Enter");
  await page.locator("a[href*='user=mei']", { hasText: "Next page" }).waitFor();
  assert.equal(await page.locator("tbody tr").count(), 50);
  await page.getByRole("link", { name: "Next page" }).click();
  await page.getByRole("link", { name: "First page" }).waitFor();
  assert.equal(await page.locator("tbody tr").count(), 2);
  await page.getByLabel("State").selectOption("Failed");
  await page.getByText("No run matches").waitFor();
});
