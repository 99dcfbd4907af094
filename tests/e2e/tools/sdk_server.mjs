// A server on the official TypeScript SDK: sdk_server.mjs TRANSPORT [PORT].
import { createServer } from "node:http";
import process from "node:process";

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

function shop() {
  const server = new McpServer({ name: "shop", version: "1" });
  const schema = { item: z.string(), count: z.number() };
  server.registerTool("stock", { inputSchema: schema, outputSchema: schema }, (found) => {
    if (found.count < 0) throw new Error("the count is negative");
    return { content: [{ type: "text", text: "In stock" }], structuredContent: found };
  });
  return server;
}

const [transport, port] = process.argv.slice(2);
if (transport === "stdio") {
  await shop().connect(new StdioServerTransport());
} else {
  createServer(async (request, response) => {
    const stateless = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
    await shop().connect(stateless);
    await stateless.handleRequest(request, response);
  }).listen(Number(port), "127.0.0.1");
}
