// OpenAI's package for Node, and the AI SDK. `test_other_clients.py` starts the mesh.

import assert from "node:assert/strict";
import { test } from "node:test";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { z } from "zod";

const settings = { baseURL: `${process.env.URL}/v1`, apiKey: process.env.KEY };
const provider = createOpenAI(settings);
const tools = { weather: tool({ inputSchema: z.object({ city: z.string() }), execute: ({ city }) => `rain in ${city}` }) };

async function received(path) {
  const all = await (await fetch(process.env.OUTSIDE)).json();
  return all.filter((request) => request.path === path).map((request) => request.body);
}

/** A `fetch` whose first answer is lost on its way back. */
function losingOnce() {
  let hasLost = false;
  return async (...request) => {
    const response = await fetch(...request);
    if (hasLost) return response;
    hasLost = true;
    await response.text();
    throw new TypeError("fetch failed", { cause: new Error("other side closed") });
  };
}

test("openai streams both APIs, and runs the caller's functions", async () => {
  const client = new OpenAI(settings);
  const response = await client.responses.stream({ model: "clerk", input: "say 你好 there" }).finalResponse();
  assert.equal(response.output_text, "你好 there");
  const runner = client.chat.completions.runTools({
    model: "clerk",
    stream: true,
    messages: [{ role: "user", content: "do weather {}" }],
    tools: [{ type: "function", function: { name: "weather", parameters: { type: "object" }, function: () => "rain" } }],
  });
  assert.match(await runner.finalContent(), /rain/);
});

test("a repeat after a lost answer makes no second write", async () => {
  const client = new OpenAI({ ...settings, fetch: losingOnce() });
  await client.responses.create({ model: "clerk", input: 'do ship {"by": "openai"}' });
  for (const api of ["responses", "chat"]) {
    const model = createOpenAI({ ...settings, fetch: losingOnce() })[api]("clerk");
    assert.match((await generateText({ model, prompt: `do ship {"by": "${api}"}` })).text, /ship is done/);
  }
  assert.deepEqual((await received("/ship")).map(({ by }) => by), ["openai", "responses", "chat"]);
});

for (const api of ["responses", "chat"]) {
  const model = provider[api]("clerk");

  test(`the AI SDK runs its tools and goes on with its history, by ${api}`, async () => {
    const messages = [{ role: "user", content: 'do find {} | weather {"city": "Oslo"}' }];
    const first = streamText({ model, messages, tools, stopWhen: stepCountIs(4), onError: assert.ifError });
    assert.match(await first.text, /rain in Oslo/);
    messages.push(...(await first.responseMessages), { role: "user", content: "say Bye" });
    assert.equal((await generateText({ model, messages, tools })).text, "Bye");
    const prompt = (await received("/v1/chat/completions")).at(-1).messages;
    const results = prompt.filter(({ role }) => role === "tool").map(({ content }) => content.match(/find|rain/)[0]);
    assert.deepEqual(results, api === "chat" ? ["rain"] : ["find", "rain"]);
    assert.match(prompt.at(-2).content, /rain in Oslo/);
  });

  test(`the AI SDK gets an object, by ${api}`, async () => {
    const output = Output.object({ schema: z.object({ number: z.number() }) });
    assert.deepEqual((await generateText({ model, output, prompt: 'say No | {"number": 7}' })).output, { number: 7 });
  });
}

test("the AI SDK approves a call", async () => {
  const model = provider.responses("clerk");
  const messages = [{ role: "user", content: "do refund {}" }];
  const asked = await generateText({ model, messages });
  const { approvalId } = asked.content.find(({ type }) => type === "tool-approval-request");
  const approval = { type: "tool-approval-response", approvalId, approved: true, providerExecuted: true };
  messages.push(...asked.responseMessages, { role: "tool", content: [approval] });
  const done = await generateText({ model, messages });
  assert.match(done.text, /refund is done/);
  messages.push(...done.responseMessages, { role: "user", content: "say Bye" });
  assert.equal((await generateText({ model, messages })).text, "Bye");
  assert.equal((await received("/refund")).length, 1);
});
