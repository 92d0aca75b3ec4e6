// The official TypeScript SDK with one tool, on Node's own HTTP server, answering in plain JSON.
const { createServer } = require("node:http");
const { json } = require("node:stream/consumers");
const { toNodeHandler } = require("@modelcontextprotocol/node");
const { McpServer, createMcpHandler } = require("@modelcontextprotocol/server");
const { z } = require("zod");

const add = { description: "Add two numbers", inputSchema: z.object({ a: z.number(), b: z.number() }) };
const handle = toNodeHandler(
  createMcpHandler(() => {
    const server = new McpServer({ name: "bench", version: "1" });
    server.registerTool("add", add, ({ a, b }) => ({ content: [{ type: "text", text: String(a + b) }] }));
    return server;
  }),
);

const server = createServer((request, response) => {
  json(request).then(
    (body) => handle(request, response, body),
    () => response.destroy(),
  );
});
server.listen(0, "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`listening on http://127.0.0.1:${port}/`);
});
