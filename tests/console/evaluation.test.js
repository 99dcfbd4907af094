// Experiments, comparisons and online quality.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ask, button, go, inspector, mesh, page, section, shop, signedIn, until, useConsole } from "./harness.js";
import { question } from "./shop.js";

useConsole();

const order = (number) => ({ id: `order-${number}`, input: question(number), reference_answer: "shipped" });

async function compare(...labels) {
  await go("experiments");
  for (const label of labels) await page.getByLabel(`Compare ${label}`, { exact: true }).check();
  await button("Compare (2 ticked)").click();
  await page.getByRole("heading", { name: "Comparison" }).waitFor();
}

test("a comparison of three cheap cases has the command line's figures", async () => {
  const cases = [10400, 10403, 10406].map(order);
  const [baseline, candidate] = [await shop.experiment("Cheap", cases, "--model", "terse"), await shop.experiment("Cheaper", cases, "--model", "thrifty")];
  await compare("Cheap", "Cheaper");
  const printed = (await mesh.text(["eval", "compare", baseline.id, candidate.id])).split("\n");
  for (const [label, name] of [["Task completion", "completion rate"], ["Tokens", "mean tokens"], ["Cost", "mean cost"]]) {
    const cells = await page.getByRole("row", { name: label }).getByRole("cell").allInnerTexts();
    const shown = cells.slice(1, -1).filter(Boolean).map((cell) => cell.replace(" points", "").replace(/[−–]/g, "-"));
    assert.deepEqual(shown, printed.find((line) => line.trim().startsWith(name)).trim().split(/ {2,}/).slice(1, -1));
    if (label === "Task completion") assert.equal(shown[3], "-", "three cases that agree give no interval");
    if (label === "Cost") assert.match(shown[0], /^0\.0000*[1-9]\d\d$/);
  }
  assert.match(await page.getByRole("region", { name: "Candidate" }).innerText(), /with thrifty on/);
});

test("the pin is the baseline, ticks outlast a filter, and a case that now errors is named", async () => {
  const cases = [10400, 10401, 10402].map(order);
  const [flaky, pinned] = [await shop.experiment("Flaky", cases, "--model", "flaky"), await shop.experiment("Pinned", cases)];
  await mesh.reins(["eval", "pin", pinned.id]);
  await go("experiments");
  await page.getByRole("row", { name: /Pinned.*main/ }).getByRole("checkbox").check();
  await page.getByLabel("Agent").fill("support");
  await page.keyboard.press("Enter");
  await page.waitForURL(/agent=support/);
  await page.getByLabel("Compare Flaky").check();
  await button("Compare (2 ticked)").click();
  await page.getByRole("region", { name: "Baseline" }).getByRole("link", { name: "Pinned" }).waitFor();
  await page.getByText("1 can no longer be scored").waitFor();
  assert.match(await page.getByRole("row", { name: "order-10401" }).innerText(), /Now an error[^]*Passed[^]*Error[^]*the server is down/);
  assert.match(await mesh.text(["eval", "compare", pinned.id, flaky.id]), /Can no longer be scored\s+order-10401/);
  await mesh.reins(["eval", "pin", pinned.id, "--undo"]);
});

test("a cancelled experiment says how far it got", async () => {
  const cases = Array.from({ length: 40 }, (_, at) => ({ id: `case-${at}`, input: at < 8 ? "Echo yes" : "Stall", reference_answer: "yes" }));
  const { id } = await shop.experiment("Stopped", cases, "--concurrency", "1", "--detach");
  await until(async () => (await mesh.reins(["eval", "list"])).experiments[0].finishedTrials === 8);
  await mesh.reins(["eval", "cancel", id]);
  await go("experiments");
  await page.getByRole("row", { name: /Stopped.*Cancelled.*8 of 40/ }).getByRole("link").click();
  await page.getByText(/8 of 40 trials/).waitFor();
  assert.match(await mesh.text(["eval", "show", id]), /8 of 40 trials/);
});

test("a failed case of several turns opens at the turn at fault", async () => {
  const input = ["Echo hello", "Where is order 10400?", "Echo goodbye"];
  const { id } = await shop.experiment("Turns", [
    { id: "forbidden", input, forbidden_actions: ["find_order"] },
    { id: "arguments", input, expected_tool_calls: [["find_order", { number: "7" }]] },
    { id: "property", input, scoring: { properties: ["calls.size() == 0"] } },
    { id: "answer", input, reference_answer: "farewell" },
  ]);
  await go(`experiments/${id}`);
  assert.deepEqual(await page.getByRole("link", { name: "Trace" }).allInnerTexts(), [2, 2, 2, 3].map((turn) => `Trace of turn ${turn} of 3`));
  await page.getByRole("link", { name: "Trace" }).first().click();
  await page.getByRole("heading", { name: "Where is order 10400?" }).waitFor();
});

test("two experiments are compared case by case", async () => {
  await Promise.all(Array.from({ length: 24 }, (_, at) => ask(question(100 + at))));
  await shop.experiment("Careful");
  await shop.worsen();
  await shop.experiment("Hasty");
  await compare("Hasty", "Careful");
  await page.getByText("Of 12 cases graded in both, the candidate broke 6 and fixed 0.").waitFor();
  assert.match(await page.getByRole("row", { name: "Task completion" }).innerText(), /100.0%\s+50.0%\s+−50.0 points/);
  const broken = page.getByRole("row", { name: "order-10481" });
  assert.match(await broken.innerText(), /Broken[^]*Passed[^]*Failed/);
  await button("Answers", broken).click();
  await broken.getByText("Order 10481 has shipped.").waitFor();
  await broken.getByText("It should be on its way.", { exact: true }).waitFor();
  await broken.getByRole("link", { name: "Trace" }).last().click();
  await inspector().getByText("It should be on its way.").waitFor();
});

test("an alert leads to its own chart, also days later and once its agent is deleted", async () => {
  const runs = await Promise.all(Array.from({ length: 24 }, (_, at) => ask(question(501 + 2 * at))));
  await mesh.reins(["runs", "feedback", runs[0].id, "--score", "0"]);
  await until(async () => (await mesh.reins(["eval", "alerts"])).alerts?.length > 0);
  await section("Overview").click();
  const alert = (on) => on.locator(".card", { hasText: "Firing alerts" }).getByRole("link", { name: "support v2" }).first();
  await alert(page).click();
  await page.getByRole("group", { name: "Task completion over time" }).focus();
  await page.locator(".readout", { hasText: /v2\s*0.0%/ }).waitFor();
  await until(async () => (await mesh.reins(["eval", "quality", "support"])).versions[0].feedbackRuns === "1");
  await page.getByLabel("Metric").selectOption("Feedback");
  await page.getByRole("group", { name: "Feedback over time" }).hover();
  await page.locator(".readout", { hasText: /1 scored of \d+ runs?/ }).waitFor();

  for (const [kind, name] of [["agent", "manager"], ["tool", "ask_support"], ["schedule", "morning-report"], ["agent", "support"]]) await mesh.reins(["delete", kind, name]);
  const later = await signedIn();
  await later.clock.setSystemTime(Date.now() + 3 * 86_400_000);
  await go("", later);
  await alert(later).click();
  await later.locator(".chart circle").first().waitFor();
  assert.deepEqual(await later.locator("option:checked").allInnerTexts(), ["support (deleted)", "Task completion", "Last 7 days"]);
});
