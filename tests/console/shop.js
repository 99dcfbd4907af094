// The agents of shop.yaml, their tools, and experiments on them.

import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";

/** In the note of order 666. Each part would make an element, if it were read as HTML. */
export const MARKUP = "<img id=planted src=x onerror='window.planted=1'><script>window.planted=1</script><a id=planted href=#>x</a>";

const TOOLS = {
  "/order": ({ number }) => ({ number, status: "shipped", items: ["青瓷茶壶", "Tea cups, set of 4"], total: 259, note: number === "666" ? MARKUP : "" }),
  "/parcel": ({ parcel }) => ({ parcel, at: "杭州转运中心", expected: "tomorrow afternoon" }),
  "/refund": () => ({ refunded: true }),
};

/** JSON as Python writes it by default. */
const asciiJson = (value) => JSON.stringify(value).replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

export async function openShop(mesh) {
  const refunds = [];
  let verse;
  const recite = (content) => verse.write(`data: ${JSON.stringify({ choices: [{ index: 0, delta: { content } }] })}\n\n`);
  const server = createServer(async (request, response) => {
    const body = await json(request);
    if (request.url === "/refund") refunds.push(body);
    if (request.url === "/silence") return;
    if (request.url === "/v1/chat/completions") {
      verse = response.writeHead(200, { "content-type": "text/event-stream" });
      return recite("床前明月光，");
    }
    if (body.number === "17") response.statusCode = 404;
    const delay = request.url === "/parcel" ? 150 : 40;
    setTimeout(() => response.end(asciiJson(TOOLS[request.url](body))), delay);
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const source = await readFile(new URL("shop.yaml", import.meta.url), "utf8");
  const resources = source.replaceAll("TOOLS", `127.0.0.1:${server.address().port}`);
  await mesh.apply(resources);
  await mesh.reins(["memory", "add", "订单的快递请放在前台，不要打电话。"]);

  return {
    refunds,
    /** Adds to the reply of `poet`, which never ends. */
    recite,
    /** Makes a version of `support` that answers about odd orders without looking them up. */
    worsen: () => mesh.apply(resources.replace("Look an order up before you answer", "Answer quickly")),
    async experiment(label) {
      const file = join(mesh.home, "orders.jsonl");
      const line = (_, at) => JSON.stringify({
        id: `order-${10480 + at}`,
        input: question(10480 + at),
        expected_tool_calls: [["find_order", { number: String(10480 + at) }]],
        reference_answer: "shipped",
      });
      await writeFile(file, Array.from({ length: 12 }, line).join("\n"));
      return mesh.reins(["eval", "run", file, "--agent", "support", "--label", label]);
    },
  };
}

export function question(order) {
  return [`Where is order ${order}?`, `帮我查一下订单 ${order} 的状态`, `Has ${order} been shipped yet? It is a birthday present.`][order % 3];
}
