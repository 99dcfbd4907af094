// The views of what a tenant has, and what holds on every page.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ask, button, go, mesh, message, page, section, shop, signedIn, step, until, useConsole } from "./harness.js";
import { CHINESE } from "../../gateway/src/protocol/console/assets/locales/zh.js";
import { labels } from "./labels.js";

useConsole();

const row = (name, on = page) => on.getByRole("row", { name });
const SECTIONS = ["", "runs", "chat", "inbox", "agents", "tools", "documents", "memories", "experiments", "quality", "schedules", "deliveries", "usage"];

test("empty pages and a missing run say what to do", async () => {
  for (const [path, advice] of [
    ["", "No runs in this period"],
    ["runs", "No runs yet"],
    ["inbox", "Nothing is waiting"],
    ["experiments", "No experiments yet"],
    ["quality", "Choose a longer period or another agent"],
    ["deliveries", "No deliveries yet"],
    ["usage", "No runs in this period"],
    ["runs/nothing", "Not found"],
    ["constructor", "There is no such page"],
  ]) {
    await go(path);
    await page.getByText(advice).first().waitFor();
  }
});

test("on no page does a failed request look like an empty list", async () => {
  await page.route(/reins\.v1\./, (route) => route.fulfill({ status: 500, json: { code: "internal", message: "it broke" } }));
  for (const path of [...SECTIONS, "agents/support", "tools/refund", "documents/policies?q=days"]) {
    await go(path);
    await page.getByRole("alert").getByText("It broke.").first().waitFor();
    assert.doesNotMatch(await page.locator("main").innerText(), /^(No|Nothing|None|There is no)\b/m, path);
  }
  await page.unrouteAll();
  await button("Try again").first().click();
  await page.locator(".passage").first().waitFor();
});

test("an agent shows its draft, its releases and how a share is doing", async () => {
  await mesh.reins(["release", "support"]);
  await shop.draft();
  await go("agents");
  await row(/support.*v1, as release 1.*v2/).getByRole("link").click();
  assert.match(await page.locator(".card", { hasText: "Draft v2" }).locator("tbody").innerText(), /^instructions[^]*Look an order up[^]*Be formal/);
  await mesh.reins(["release", "support", "--percent", "50"]);
  await Promise.all(Array.from({ length: 12 }, (_, at) => ask("Where is order 10400?", "--user", `customer-${at}`)));
  await until(async () => {
    await go("agents/support");
    await page.getByRole("heading", { name: "Release 2 against the other users" }).waitFor();
    return await row(/^Tokens/).count() === 1;
  });
  await row(/^2 Candidate 50% v2/).getByText(/pinned versions/).click();
  await row(/^2 Candidate/).getByText("Agent logistics v1").waitFor();
  await row(/^1 Live v1/).waitFor();
  await mesh.reins(["rollback", "support", "--reason", "Too stiff"]);
  await go("agents/support");
  await row(/^2 Rolled back.*Too stiff/).waitFor();
});

test("tools are listed, searched and shown", async () => {
  await go("tools");
  await row(/^refund.*Write Always HTTP/).waitFor();
  await page.getByLabel("Search by task").fill("where is the parcel with the carrier");
  await page.keyboard.press("Enter");
  await until(async () => (await page.locator("tbody tr").first().innerText()).startsWith("track_parcel"));
  await go("tools/credit");
  await row("approver_role supervisor").waitFor();
  const own = await signedIn({ user: "li", role: "user" });
  await go("tools/find_order", own);
  await own.getByText(`"The order's number"`).waitFor();
  assert.equal(await own.getByText("127.0.0.1").count(), 0);
});

test("documents have a trial search, and memories are listed for their user", async () => {
  await go("documents");
  await row(/^policies/).getByRole("link").click();
  await row(/^returns.md/).waitFor();
  await page.getByLabel("Try a question").fill("How long does delivery take?");
  await page.keyboard.press("Enter");
  assert.match(await page.locator(".passage").first().innerText(), /Delivery[^]*two working days/);

  await mesh.reins(["memory", "add", "Mei drinks oolong.", "--user", "mei"]);
  await go("memories");
  await row("请放在前台").waitFor();
  assert.equal(await row("oolong").count(), 0);
  await page.getByLabel("Another user").fill("mei");
  await page.getByLabel("Search", { exact: true }).fill("What does Mei drink?");
  await page.keyboard.press("Enter");
  await row("Mei drinks oolong.").waitFor();
});

test("a schedule is paused and run, its webhook's delivery is sent again, and usage counts it", async () => {
  await shop.subscribe();
  await go("schedules");
  await button("Pause").click();
  await row(/morning-report.*Paused/).waitFor();
  await button("Run now").click();
  await page.locator("tbody a[href^='#/runs/']").waitFor();

  await until(() => shop.deliveries.length === 1);
  await until(() => go("deliveries").then(() => row(/^Delivered Webhook\/endings run.ended support/).count()));
  await button("Send again").click();
  await until(() => shop.deliveries.length === 2);

  await go("usage?from=2020-01-01");
  await page.getByLabel("Groups").selectOption("By user");
  const { rows } = await mesh.reins(["usage", "--by", "user", "--from", "2020-01-01"]);
  const { usage } = rows.find(({ keys }) => keys[0] === "schedule:morning-report");
  await row(`schedule:morning-report 1 Answered 1 ${Number(usage.inputTokens).toLocaleString("en")} ${usage.outputTokens}`).waitFor();
});

test("a refund is asked for, approved and traced by the keyboard alone", async () => {
  const own = await signedIn();
  const tabTo = async (target) => {
    await target.waitFor();
    for (let presses = 0; !(await target.evaluate((element) => element === document.activeElement)); presses += 1) {
      assert.ok(presses < 80, `${target} is out of the keyboard's reach`);
      await own.keyboard.press("Tab");
    }
  };
  await own.keyboard.type("gc");
  await tabTo(own.getByRole("combobox"));
  await own.keyboard.press("End");
  await own.getByText("Talk to support").waitFor();
  await tabTo(message(own));
  await own.keyboard.type("Refund 10482\n");
  await tabTo(section("Inbox 1", own));
  await own.keyboard.press("Enter");
  await tabTo(own.getByText("What led to this"));
  await own.keyboard.press("Enter");
  await own.locator(".question", { hasText: "Refund 10482" }).waitFor();
  await tabTo(button("Approve", own));
  await own.keyboard.press("Enter");
  await own.getByText("Approved by admin").waitFor();
  await own.keyboard.press("Tab");
  await own.keyboard.press("Enter");
  await tabTo(own.getByRole("tree"));
  await own.getByRole("treeitem", { name: "Step 3" }).waitFor();
  await own.keyboard.press("End");
  await tabTo(own.getByText("Fork from this step"));

  for (const path of SECTIONS) {
    await go(path, own);
    await own.locator("[aria-busy]").first().waitFor({ state: "detached" });
    const unreachable = await own.locator("main").evaluate((main) => [...main.querySelectorAll("*")]
      .filter((element) => element.checkVisibility() && getComputedStyle(element).cursor === "pointer")
      .filter((element) => !element.closest("a[href], button, summary, label, [tabindex='0']"))
      .map((element) => element.outerHTML));
    assert.deepEqual(unreachable, [], path);
  }
});

test("the labels are in Chinese for a Chinese browser, until English is chosen", async () => {
  const run = await ask("Pay Ada");
  const own = await signedIn({ locale: "zh-CN" });
  await go("inbox", own);
  await button("拒绝", own).click();
  await own.getByText("admin 已拒绝").waitFor();
  assert.equal(await own.locator("html").getAttribute("lang"), "zh-CN");
  await button("English", own).click();
  await own.getByRole("heading", { name: "Inbox" }).waitFor();
  await go(`runs/${run.id}`);
  await step(/^refund Denied by admin/).waitFor();
});

test("every label has a translation with the same values, and no translation is left over", async () => {
  assert.deepEqual(Object.keys(CHINESE).sort(), [...await labels()].sort());
  const values = (text) => text.match(/\{\d+\}/g)?.sort();
  for (const [english, chinese] of Object.entries(CHINESE)) assert.deepEqual(values(chinese), values(english), english);
});
