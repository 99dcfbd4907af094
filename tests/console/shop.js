// The agents of shop.yaml, their tools, and experiments on them.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { crc32, deflateSync } from "node:zlib";

/** In the note of order 666. Each part would make an element, if it were read as HTML. */
export const MARKUP = "<img id=planted src=x onerror='window.planted=1'><script>window.planted=1</script><a id=planted href=#>x</a>";

const NOTES = { 40: "Handle with care. ".repeat(100), 666: MARKUP };
const POLICY = "# Returns\n\nA teapot can be returned within 30 days of its arrival.\n\n# Delivery\n\nDelivery takes two working days within Zhejiang.\n";

const TOOLS = {
  "/order": ({ number }) => ({ number, status: "shipped", items: ["青瓷茶壶", "Tea cups, set of 4"], total: 259, note: NOTES[number] ?? "" }),
  "/parcel": ({ parcel }) => ({ parcel, at: "杭州转运中心", expected: "tomorrow afternoon" }),
  "/refund": () => ({ refunded: true }),
  "/voucher": () => ({ found: true }),
  "/stock": () => ({ shelves: "Teapots and cups. ".repeat(56) }),
  "/hook": () => ({}),
};

/** JSON as Python writes it by default. */
const asciiJson = (value) => JSON.stringify(value).replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

export async function openShop(mesh) {
  const [refunds, deliveries] = [[], []];
  let verse;
  const stream = (delta) => verse.write(`data: ${JSON.stringify({ choices: [{ index: 0, delta }] })}\n\n`);
  const recite = (content) => stream({ content });
  const server = createServer(async (request, response) => {
    const body = await json(request);
    if (request.url === "/refund") refunds.push(body);
    if (request.url === "/hook") deliveries.push(body);
    if (request.url === "/silence") return;
    if (request.url === "/v1/chat/completions") {
      verse = response.writeHead(200, { "content-type": "text/event-stream" });
      stream({ reasoning_content: "Li Bai wrote it." });
      return recite("床前明月光，");
    }
    if (body.number === "17") response.statusCode = 404;
    const delay = { "/parcel": 150, "/stock": 0 }[request.url] ?? 40;
    setTimeout(() => response.end(asciiJson(TOOLS[request.url](body))), delay);
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const source = await readFile(new URL("shop.yaml", import.meta.url), "utf8");
  const host = `127.0.0.1:${server.address().port}`;
  const resources = source.replaceAll("TOOLS", host);
  await writeFile(join(mesh.home, "returns.md"), POLICY);
  await mesh.reins(["knowledge", "add", "policies", join(mesh.home, "returns.md")]);
  await mesh.apply(resources);
  await mesh.reins(["memory", "add", "订单的快递请放在前台，不要打电话。"]);

  return {
    refunds,
    deliveries,
    photo: { name: "teapot.png", mimeType: "image/png", buffer: png(160, 100) },
    /** Adds to the reply of `poet`, which never ends. */
    recite,
    /** Makes a version of `support` that answers about odd orders without looking them up. */
    worsen: () => mesh.apply(resources.replace("Look an order up before you answer", "Answer quickly")),
    /** Stores a draft of `support` that is more polite. */
    draft: () => mesh.apply(resources.replace("Look an order up before you answer", "Be formal"), "--draft"),
    /** Has the end of each run delivered to the shop. */
    async subscribe() {
      await mesh.reins(["secrets", "set", "hook-key", "--host", host], `whsec_${randomBytes(32).toString("base64")}`);
      await mesh.apply(`{kind: Webhook, name: endings, url: "http://${host}/hook", events: [run.ended], secret: hook-key}`);
    },
    async experiment(label, cases = ORDERS, ...options) {
      const file = join(mesh.home, "orders.jsonl");
      await writeFile(file, cases.map((it) => JSON.stringify(it)).join("\n"));
      return mesh.reins(["eval", "run", file, "--agent", "support", "--label", label, ...options]);
    },
  };
}

const ORDERS = Array.from({ length: 12 }, (_, at) => ({
  id: `order-${10480 + at}`,
  input: question(10480 + at),
  expected_tool_calls: [["find_order", { number: String(10480 + at) }]],
  reference_answer: "shipped",
}));

/** A grey gradient. */
function png(width, height) {
  const word = (value) => Buffer.from(value.toString(16).padStart(8, "0"), "hex");
  const chunk = (type, ...parts) => {
    const body = Buffer.concat([Buffer.from(type), ...parts]);
    return Buffer.concat([word(body.length - 4), body, word(crc32(body))]);
  };
  const rows = Array.from({ length: height }, (_, y) => [0, ...Array.from({ length: width }, (_, x) => 60 + (x + y) / 2)]);
  const header = chunk("IHDR", word(width), word(height), Buffer.from([8, 0, 0, 0, 0]));
  return Buffer.concat([Buffer.from("89504e470d0a1a0a", "hex"), header, chunk("IDAT", deflateSync(Buffer.from(rows.flat()))), chunk("IEND")]);
}

export function question(order) {
  return [`Where is order ${order}?`, `帮我查一下订单 ${order} 的状态`, `Has ${order} been shipped yet? It is a birthday present.`][order % 3];
}
