// Photographs every page in light and dark, and fails if one throws: node screenshots.js FOLDER

import assert from "node:assert/strict";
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

const PAGES = {
  "overview": ["", ".endings"],
  "runs": ["runs", "tbody"],
  "run": [`runs/${late.id}`, ".span[aria-level='4']"],
  "run-long": [`runs/${long.id}`, "text=Step 100"],
  "run-failed": [`runs/${failed.id}`, ".inspector .notice"],
  "run-waiting": [`runs/${waiting.id}`, "[data-kind=wait].span"],
  "chat": ["chat?agent=support&conversation=late", ".pending"],
  "inbox": ["inbox", ".pending"],
  "experiments": ["experiments", "tbody"],
  "experiment": [`experiments/${candidate.id}`, ".stats"],
  "compare": [`compare?baseline=${baseline.id}&candidate=${candidate.id}`, ".sides"],
  "quality": ["quality", ".chart circle"],
};

const browser = await launch();
for (const colorScheme of ["light", "dark"]) {
  const { page, problems } = await openPage(browser, { colorScheme });
  const { url } = await mesh.reins(["console"]);
  const shoot = (name) => page.screenshot({ path: join(folder, `${name}-${colorScheme}.png`) });
  await page.goto(new URL("#/", url).href);
  await page.getByLabel("API key").waitFor();
  await shoot("sign-in");
  await page.goto(url);
  await page.locator(".sidebar").waitFor();
  for (const [name, [path, ready]] of Object.entries(PAGES)) {
    await page.goto("about:blank");
    await page.goto(new URL(`#/${path}`, url).href);
    await page.locator(ready).first().waitFor();
    if (name === "run") {
      await page.getByRole("treeitem", { name: "Step 2" }).first().click();
      await page.locator(".inspector").getByText("前台").waitFor();
    }
    await shoot(name);
  }
  assert.deepEqual(problems, []);
}
await browser.close();
await mesh.stop();
