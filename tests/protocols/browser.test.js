// `@connectrpc/connect-web` in Chromium, on a page of another origin. `test_other_clients.py` starts the mesh.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { launch } from "../console/browser.js";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const DESCRIPTORS = execFileSync(here("node_modules/.bin/buf"), ["build", here("../../proto"), "--exclude-source-info", "-o", "-"]);
const IMPORTS = Object.fromEntries([
  "@bufbuild/protobuf", "@bufbuild/protobuf/wire", "@bufbuild/protobuf/wkt", "@bufbuild/protobuf/codegenv2",
  "@connectrpc/connect", "@connectrpc/connect/protocol", "@connectrpc/connect/protocol-connect",
  "@connectrpc/connect/protocol-connect-websocket",
  "@connectrpc/connect/protocol-grpc", "@connectrpc/connect/protocol-grpc-web", "@connectrpc/connect-web",
].map((name) => [name, `/modules/${import.meta.resolve(name).split("/node_modules/").pop()}`]));

const browser = await launch();
after(() => browser.close());

async function open(origin) {
  const page = await browser.newPage();
  await page.route(`${origin}/modules/**`, (route) => {
    return route.fulfill({ path: here(`node_modules/${route.request().url().split("/modules/")[1]}`) });
  });
  await page.goto(origin);
  await page.addScriptTag({ type: "importmap", content: JSON.stringify({ imports: IMPORTS }) });
  return page;
}

/** Runs in the page. */
async function useClient({ transport, options, descriptors, key }) {
  const { createFileRegistry, fromBinary } = await import("@bufbuild/protobuf");
  const { FileDescriptorSetSchema } = await import("@bufbuild/protobuf/wkt");
  const { createClient, Code } = await import("@connectrpc/connect");
  const web = await import("@connectrpc/connect-web");
  const registry = createFileRegistry(fromBinary(FileDescriptorSetSchema, Uint8Array.from(descriptors)));
  const runs = createClient(registry.getService("reins.v1.RunService"), web[transport](options));
  const headers = { authorization: `Bearer ${key}` };
  const spec = { agent: "clerk", input: "say 你好 from a page" };
  const { run } = await runs.executeRun({ spec }, { headers, timeoutMs: 60000 });
  let text = "";
  for await (const { update } of runs.streamRun({ spec }, { headers })) {
    if (update.case === "delta") text += update.value.text;
  }
  const watching = runs.watchRun({ runId: "没有" }, { headers })[Symbol.asyncIterator]().next();
  const errors = await Promise.all([watching, runs.getRun({ runId: "没有" }, { headers })].map((call) => call.catch((error) => error)));
  return { output: run.output, text, errors: errors.map((it) => [Code[it.code], it.rawMessage.includes("没有"), it.details[0].type]) };
}

const use = (page, transport, useBinaryFormat) => page.evaluate(useClient, {
  transport,
  options: { baseUrl: process.env.URL, useBinaryFormat },
  descriptors: [...DESCRIPTORS],
  key: process.env.KEY,
});

for (const transport of ["createConnectTransport", "createGrpcWebTransport"]) {
  for (const isBinary of [false, true]) {
    test(`${transport} calls, streams and fails, in ${isBinary ? "protobuf" : "JSON"}`, async () => {
      const error = ["NotFound", true, "google.rpc.ErrorInfo"];
      const expected = { output: "你好 from a page", text: "你好 from a page", errors: [error, error] };
      assert.deepEqual(await use(await open(process.env.OUTSIDE), transport, isBinary), expected);
    });
  }
}
