// Talking to an agent.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ask, button, go, inspector, mesh, message, openChat, page, say, section, shop, signedIn, step, until, useConsole, visitors } from "./harness.js";
import { MARKUP } from "./shop.js";

useConsole();

const answer = (text, on = page) => on.locator(".answer", { hasText: text });
const hasEnded = (turns) => button("Regenerate").nth(turns - 1).waitFor();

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

test("Markdown is rendered, and can neither run a script nor load anything", async () => {
  const requests = [];
  page.on("request", (request) => requests.push(request.url()));
  await openChat();
  await say(["Echo ## 退货政策", "**Bold**, *slanted*, `a < b` and snake_case_name", "", "1. First", "   - Inner", "2. Second", "", "| Item | Price |", "|---|--:|", "| 茶壶 | 259 |", "",
    "```html", MARKUP, "```", "> [Help](https://shop.example/help), [run](javascript:window.planted=1), [data](data:text/html,x) ![photo](https://tracker.example/p.png)"].join("\n"));
  await hasEnded(1);
  const texts = (selector) => page.locator(".markdown").locator(selector).allInnerTexts();
  assert.deepEqual(await texts("h4, strong, em, p > code"), ["退货政策", "Bold", "slanted", "a < b"]);
  assert.deepEqual(await texts("ol > li > ul > li, td"), ["Inner", "茶壶", "259"]);
  assert.deepEqual(await texts("pre"), [MARKUP]);
  const links = await page.locator(".markdown a").evaluateAll((all) => all.map(({ href, rel }) => `${href} ${rel}`));
  assert.deepEqual(links, ["https://shop.example/help noopener noreferrer", "https://tracker.example/p.png noopener noreferrer"]);
  assert.match((await texts("blockquote"))[0], /Help \(shop.example\), \[run\]\(javascript:.*Image, not loaded: photo/);
  assert.equal(await page.locator(".markdown img, #planted").count(), 0);
  assert.deepEqual(requests.filter((url) => url.includes(".example")), []);
});

test("Markdown keeps addresses, tabs and entities as they are meant", async () => {
  const render = (source) => page.evaluate(async (text) => {
    const element = (await import("./markdown.js")).markdown(text);
    return [element.textContent, element.querySelector("a")?.href];
  }, source);
  for (const address of ["https://a.example/wiki/Rust_(language)", "https://a.example/?ids[]=1"]) {
    assert.deepEqual(await render(`(See ${address}.)`), [`(See ${address}.)`, address]);
  }
  assert.equal((await render("[help@bank.example](mailto:x@other.example)"))[0], "help@bank.example (x@other.example)");
  assert.equal((await render("```\nall:\n\tcc\n```\nA &amp; &#x8336; &lt;b>"))[0], "all:\n\tccA & 茶 <b>");
});

test("Markdown that is never closed, or nested without end, stays text", async () => {
  const kept = await page.evaluate(async () => {
    const { markdown } = await import("./markdown.js");
    const pieces = ["[", "![", "**a ", "`a ``", "> ", "- ", "_a ", "[a](", "| a ", "http://", "~~a ", "1. "];
    return pieces.map((piece) => markdown(`${piece.repeat(5000)} END`).textContent.endsWith("END"));
  });
  assert.deepEqual(kept, Array(12).fill(true));
});

test("a reply shows its reasoning, resumes after a break, and keeps its text when it is stopped", async () => {
  await openChat("poet");
  await say("静夜思");
  await answer("床前明月光").waitFor();
  await page.getByText("Reasoning").click();
  await mesh.crash("gateway");
  shop.recite("疑是地上霜。");
  assert.equal(await answer("地上霜").innerText(), "床前明月光，疑是地上霜。");
  assert.equal(await page.locator(".reasoning p").innerText(), "Li Bai wrote it.");
  await button("Stop").click();
  await page.locator(".turn .notice", { hasText: /cancel/i }).waitFor();
  assert.equal(await page.locator(".answer").innerText(), "床前明月光，疑是地上霜。");
});

test("Stop says that a write in flight may have taken effect, also a child's", async () => {
  for (const agent of ["support", "manager"]) {
    await openChat(agent);
    await say("Dispatch it");
    await page.getByText("Sent, no answer yet").waitFor();
    await button("Stop").click();
    await page.locator(".row", { hasText: /^dispatch\s*It may have taken effect/ }).waitFor();
    await page.locator(".notice", { hasText: "A call to dispatch may have taken effect" }).waitFor();
  }
});

test("an approval that expires says so in words", async () => {
  await openChat();
  await say("Send a gift");
  await page.locator(".call", { hasText: "Expired unanswered" }).waitFor();
});

test("a message that is refused or cannot be sent is kept, and arrives once", async () => {
  await openChat("concierge");
  await say("Hello");
  await page.locator(".composer").getByRole("alert").getByText(/plan/).waitFor();
  assert.equal(await message().inputValue(), "Hello");
  await page.getByLabel("plan").selectOption("gold");

  // The run is accepted, but its answer is lost.
  await page.route("**/reins.v1.RunService/CreateRun", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await button("Try again").click();
  await page.locator(".composer").getByText(/The gateway does not answer|not confirmed/).waitFor();
  await page.reload();
  await answer("The plan is gold").waitFor();
  await message().press("Enter");
  await until(async () => await message().inputValue() === "");
  assert.equal((await mesh.reins(["runs", "list", "--agent", "concierge"])).runs.length, 1);

  await page.context().setOffline(true);
  await say("Are you there?");
  await page.locator(".composer").getByText("The gateway does not answer").waitFor();
  await page.context().setOffline(false);
  await page.reload();
  await message().press("Enter");
  await hasEnded(2);
  assert.deepEqual(await page.locator(".question").allInnerTexts(), ["Hello", "Are you there?"]);
});

test("only those who may set variables are offered them", async () => {
  const own = await signedIn({ user: "li", role: "user" });
  await openChat("concierge", own);
  assert.equal(await own.getByText("Variables").count(), 0);
});

test("files are attached, shown and saved, and a bad one is named", async () => {
  await openChat();
  const picker = page.locator("input[type=file]");
  // The message is sent while the file is still on its way.
  await page.route("**/CreateAttachment", (route) => say("Without its file").then(() => route.continue()), { times: 1 });
  await picker.setInputFiles({ name: "setup.png", mimeType: "image/png", buffer: Buffer.from("MZ not an image") });
  await page.locator(".composer").getByRole("alert").getByText(/PNG/).waitFor();
  assert.equal(await message().inputValue(), "Without its file");
  const notes = { name: "notes.txt", mimeType: "text/plain", buffer: Buffer.from("\ufeff壶嘴裂了", "utf16le") };
  await picker.setInputFiles([shop.photo, notes]);
  await say("It came like this");
  await hasEnded(1);
  await page.reload();
  assert.equal(await page.getByRole("img", { name: "teapot.png" }).evaluate((image) => image.decode().then(() => image.naturalWidth)), 160);
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name: "notes.txt" }).click()]);
  assert.equal(Buffer.concat(await (await download.createReadStream()).toArray()).toString(), "壶嘴裂了");
});

test("an answer lists its sources", async () => {
  await openChat("librarian");
  await say("How many days do I have to return a teapot?");
  await page.locator(".sources > summary").click();
  await page.locator(".passage summary", { hasText: "returns.md › Returns" }).first().click();
  await page.getByText("within 30 days").waitFor();
});

test("a question is answered by a choice, in words, or with a form", async () => {
  await openChat();
  await say("Which size?");
  await button("Large").click();
  await answer("You chose Large").waitFor();
  await hasEnded(1);
  await say("Which name?");
  await page.getByLabel("Your answer").fill("梅");
  await page.keyboard.press("Enter");
  await page.locator(".call", { hasText: /Answered by admin\s*梅/ }).waitFor();
  await hasEnded(2);
  await say("Which address?");
  await page.getByLabel("street").fill("文三路");
  await button("Answer").click();
  await page.locator(".pending").getByRole("alert").getByText(/floor/).waitFor();
  await page.getByLabel("floor").fill("3");
  await button("Answer").click();
  await answer('{"street":"文三路","floor":3}').waitFor();
});

test("a message reaches a run that waits, and can withdraw its request", async () => {
  await openChat();
  await say("Pay Ada");
  await page.getByLabel("Withdraw what waits").check();
  await say("Echo Never mind");
  await page.locator(".call", { hasText: "Withdrawn by admin" }).waitFor();
  await answer("Never mind").waitFor();
  assert.equal(await page.locator(".turn").count(), 1);
  assert.equal(shop.refunds.length, 0);
});

async function editSecondOfThree(edited) {
  await openChat();
  for (const [at, text] of ["Echo one", "Echo two", "Echo three"].entries()) {
    await say(text);
    await hasEnded(at + 1);
  }
  await button("Edit").nth(1).click();
  await page.getByLabel("Edited message").fill(edited);
  await button("Send as a new version").click();
}

test("editing and regenerating make versions, and each goes on by itself", async () => {
  const questions = async (expected) => until(async () => String(await page.locator(".question").allInnerTexts()) === expected);
  await editSecondOfThree("Echo deux");
  await page.getByText("Version 2 of 2").waitFor();
  await questions("Echo one,Echo deux");
  await button("Regenerate").nth(1).click();
  await page.getByText("Version 3 of 3").waitFor();
  await say("Echo trois");
  await hasEnded(3);
  await questions("Echo one,Echo deux,Echo trois");

  await page.getByLabel("Previous version").click();
  await page.getByText("Version 2 of 3").waitFor();
  await page.getByLabel("Previous version").click();
  await questions("Echo one,Echo two,Echo three");
  await say("Recall");
  await answer(/Echo two[^]*Echo three/).waitFor();
  assert.equal(await answer("deux").count(), 0);
});

test("a new version that has not ended shows none of the turns that it replaces", async () => {
  await editSecondOfThree("Pay Yan");
  await button("Approve").waitFor();
  assert.deepEqual(await page.locator(".question").allInnerTexts(), ["Echo one", "Pay Yan"]);
  await button("Stop").click();
  await hasEnded(2);
});

test("a new version names the writes of the old one, and an admin's fork leaves a user's chat alone", async () => {
  const own = await signedIn({ user: "lu", role: "user" });
  await openChat("support", own);
  await say("Pay Zed", own);
  await button("Approve", own).click();
  await button("Edit", own).click();
  await own.getByLabel("Edited message").fill("Echo Never mind");
  await button("Send as a new version", own).click();
  await own.locator(".transcript", { hasText: /Done in other versions, and not undone:\s*refund\s*Succeeded/ }).waitFor();
  await own.getByText("Version 2 of 2").waitFor();

  const { runs: [latest] } = await mesh.reins(["runs", "list", "--by", "lu"]);
  const aside = await mesh.reins(["runs", "fork", latest.id, "--input", "Pay Mallory"]);
  await go(`chat?conversation=${latest.conversationId}`, own);
  await own.getByText("Version 2 of 2").waitFor();
  assert.deepEqual(await own.locator(".question").allInnerTexts(), ["Echo Never mind"]);
  await mesh.reins(["runs", "cancel", aside.id]);
});

test("a second tab gets the turns of the first, and a long chat says that it has earlier ones", async () => {
  for (let turn = 1; turn <= 23; turn += 1) await ask(`Echo turn ${turn}.`, "--session", "long");
  await go("chat?conversation=long");
  const second = await signedIn();
  await go("chat?conversation=long", second);
  await message(second).fill("Half a thought");
  await say("Echo from the first tab");
  await answer("from the first tab", second).waitFor();
  assert.equal(await message(second).inputValue(), "Half a thought");
  assert.equal(await answer("turn 1.").count(), 0);
  await button("Show earlier turns (3)").click();
  await answer("turn 1.").waitFor();
});

test("a chat still works with more open turns than the browser has connections", async () => {
  await mesh.reins(["run", "poet", "静夜思", "--session", "queue", "--detach"]);
  for (let order = 1; order <= 7; order += 1) await ask(`Order ${order}00`, "--session", "queue", "--detach");
  await go("chat?agent=support&conversation=queue");
  await page.locator(".answer", { hasText: "床前明月光" }).waitFor();
  await button("Stop", page.locator(".turn").first()).click();
  await page.getByText("Order 700 has shipped.").waitFor();
});
