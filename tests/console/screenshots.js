// Photographs every page in light, in dark, on a phone and in Chinese: node screenshots.js FOLDER
// It fails if a page throws, or is wider than the screen.

import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { launch, openPage } from "./browser.js";
import { startMesh } from "./mesh.js";
import { openShop, question } from "./shop.js";

const folder = process.argv[2];
if (!folder) throw new Error("name a folder for the pictures");

const mesh = await startMesh();
const shop = await openShop(mesh);
const ask = (input, ...options) => mesh.reins(["run", "support", input, ...options]);
const traffic = (first) => Promise.all(Array.from({ length: 28 }, (_, at) => ask(question(first + at), "--user", ["mei", "tomas", "amara"][at % 3])));

await traffic(10400);
const long = await mesh.reins(["run", "bookkeeper", "Reconcile December's orders with the ledger"]);
const late = await ask("我的订单还没到，订单号 10482，能帮我查一下吗？", "--session", "late");
const waiting = await ask("茶壶碎了，请退款：10482", "--session", "late");
await ask("Please collect the return tomorrow", "--user", "tomas");
const failed = await ask("Send me the invoice for 10417", "--user", "amara");
const baseline = await shop.experiment("Current prompt");
await shop.worsen();
const candidate = await shop.experiment("Shorter prompt");
await traffic(10430);
await shop.subscribe();
await writeFile(join(mesh.home, shop.photo.name), shop.photo.buffer);
await ask("Credit for the cracked teapot of 10482", "--attach", join(mesh.home, shop.photo.name), "--session", "teapot");
const reply = await ask("Echo ### Your options\n1. A **new teapot**, sent today\n2. Store credit\n\n| Option | Days |\n|---|--:|\n| New teapot | 2 |\n| Credit | 0 |", "--session", "teapot");
await mesh.reins(["runs", "fork", reply.id]);
await ask("Which address?", "--session", "teapot");
const resent = await ask("Restock the teapots");
const forked = await mesh.reins(["runs", "fork", (await ask(question(10400))).id, "--step", "2", "--model", "terse"]);
await shop.draft();
await mesh.reins(["release", "support", "--percent", "50"]);
await Promise.all(Array.from({ length: 8 }, (_, at) => ask(question(10400), "--user", `customer-${at}`)));
await mesh.reins(["schedules", "run", "morning-report"]);

const PAGES = {
  "overview": ["", ".endings"],
  "runs": ["runs", "tbody"],
  "run": [`runs/${late.id}`, ".span[aria-level='4']"],
  "run-long": [`runs/${long.id}`, ".inspector .notice"],
  "run-failed": [`runs/${failed.id}`, ".inspector .notice"],
  "run-waiting": [`runs/${waiting.id}`, "[data-kind=wait].span"],
  "run-resent": [`runs/${resent.id}`, ".span[data-kind=send]"],
  "fork": [`forks/${forked.id}`, ".answer"],
  "chat-attachments": ["chat?agent=support&conversation=teapot", ".attachments img"],
  "chat-variables": ["chat?agent=concierge", ".fields"],
  "chat": ["chat?agent=support&conversation=late", ".pending"],
  "inbox": ["inbox", ".pending"],
  "experiments": ["experiments", "tbody"],
  "experiment": [`experiments/${candidate.id}`, ".stats"],
  "compare": [`compare?baseline=${baseline.id}&candidate=${candidate.id}`, ".sides"],
  "quality": ["quality", ".chart circle"],
  "agents": ["agents", "tbody"],
  "agent": ["agents/support", ".interval"],
  "tools": ["tools", "tbody"],
  "tool": ["tools/credit", "tbody"],
  "documents": ["documents", "tbody"],
  "collection": ["documents/policies?q=return+a+teapot", "tbody"],
  "memories": ["memories", "tbody"],
  "schedules": ["schedules", "tbody"],
  "deliveries": ["deliveries", "tbody"],
  "usage": ["usage?by=tool", "tbody"],
};

const browser = await launch();
const LOOKS = {
  light: {},
  dark: { colorScheme: "dark" },
  phone: { viewport: { width: 390, height: 844 } },
  chinese: { locale: "zh-CN" },
};
for (const [look, options] of Object.entries(LOOKS)) {
  const { page, problems } = await openPage(browser, options);
  const { url } = await mesh.reins(["console"]);
  const shoot = (name) => page.screenshot({ path: join(folder, `${name}-${look}.png`), fullPage: look === "phone" });
  await page.goto(new URL("#/", url).href);
  await page.locator("#key").waitFor();
  await shoot("sign-in");
  await page.goto(url);
  await page.locator(".sidebar").waitFor();
  for (const [name, [path, ready]] of Object.entries(PAGES)) {
    await page.goto("about:blank");
    await page.goto(new URL(`#/${path}`, url).href);
    await page.locator(ready).first().waitFor();
    if (name === "run") {
      await page.locator(".span[data-kind=model]").nth(1).click();
      await page.locator(".prompt").waitFor();
    }
    if (name === "inbox") {
      await page.locator(".pending", { hasText: "supervisor" }).locator("summary").click();
      await page.locator(".attachments img").waitFor();
    }
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is too wide in the look ${look}`);
    await shoot(name);
  }
  assert.deepEqual(problems, []);
}
await browser.close();
await mesh.stop();
