// Times how long the console takes to open a run of 2,000 steps and an inbox of 5,000 calls: node benchmark.js

import { launch, openPage } from "./browser.js";
import { startMesh } from "./mesh.js";
import { openShop } from "./shop.js";

const [STEPS, RUNS, CALLS_EACH, ROUNDS] = [2000, 500, 10, 5];

const mesh = await startMesh();
await openShop(mesh);
const refunds = Array.from({ length: CALLS_EACH }, (_, item) => ({ name: "refund", arguments: { item, amount: 259 } }));
await mesh.apply([
  { kind: "Model", name: "payer", api: "scripted", script: [{ replies: [{ calls: refunds }] }] },
  { kind: "Agent", name: "payer", model: "payer", tools: ["refund"], limits: { max_parallel_calls: CALLS_EACH } },
  { kind: "Model", name: "reader", api: "scripted", script: [{ replies: [{ calls: [{ name: "track_stock", arguments: {} }] }] }] },
  { kind: "Agent", name: "reader", model: "reader", tools: ["track_stock"], limits: { max_turns: STEPS, max_repeats: STEPS, timeout: "30m" }, memory: { summarize: false } },
].map((resource) => JSON.stringify(resource)).join("\n---\n"));
const long = await mesh.reins(["run", "reader", "Count the stock"]);
if (long.turns !== STEPS) throw new Error(`the run had ${long.turns} steps: ${long.error}`);
for (let started = 0; started < RUNS; started += 10) {
  await Promise.all(Array.from({ length: 10 }, (_, at) => mesh.reins(["run", "payer", "Refund it all", "--user", `customer-${started + at}`])));
}
const { pendingCalls } = await mesh.reins(["runs", "pending"]);

const browser = await launch();
const { page } = await openPage(browser);
await page.goto(mesh.link);
await page.locator("main h1").waitFor();

/** From a blank tab, with nothing cached, until `selector` is on the page. */
async function measure(name, path, selector) {
  const times = [];
  for (let round = 0; round < ROUNDS; round += 1) {
    await page.goto("about:blank");
    await page.goto(new URL(`#/${path}`, mesh.link).href, { waitUntil: "commit" });
    const found = await page.waitForFunction((wanted) => document.querySelector(wanted) && performance.now(), selector);
    times.push(Math.round(await found.jsonValue()));
  }
  console.log(`${name}: ${times.toSorted((a, b) => a - b)[(ROUNDS - 1) / 2]} ms, the median of ${times.join(", ")}`);
}

// The run has reached its limit, so its ending is selected once every event is there.
await measure(`A run of ${STEPS} steps, to its first rows`, `runs/${long.id}`, ".span");
await measure(`A run of ${STEPS} steps, to its last step`, `runs/${long.id}`, ".inspector .notice");
await measure(`An inbox of ${pendingCalls.length} calls`, "inbox", ".pending");
await browser.close();
await mesh.stop();
