// The machine's own Chromium, headless.

import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";
import { ASSETS } from "./labels.js";
import { PATIENCE } from "./mesh.js";

export const launch = () => chromium.launch({
  executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium",
  args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});

/** A page with cookies of its own. `problems` gathers its exceptions and policy violations. */
export async function openPage(browser, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1440, height: 900 }, locale: "en-GB", ...options });
  context.setDefaultTimeout(PATIENCE);
  if (process.env.CONSOLE_FROM_SOURCE) {
    await context.route(/\/console\/.*\.(js|css)$/, (route) => {
      const name = route.request().url().split("/console/").pop();
      return route.fulfill({ path: fileURLToPath(new URL(name, ASSETS)) });
    });
  }
  const page = await context.newPage();
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && problems.push(message.text()));
  return { page, problems };
}
