// Drives `openprogram mcp` with the official TypeScript client, and prints what came back. Its argument is Python.
import { writeFileSync } from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const seen = { errors: [], progress: 0 };
const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });
client.onerror = (error) => seen.errors.push(error.message);
client.setRequestHandler(ElicitRequestSchema, ({ params }) => ({
  action: "accept",
  content: { answer: params.requestedSchema.properties.answer.enum[1] },
}));
await client.connect(
  new StdioClientTransport({ command: process.argv[2], args: ["-m", "openprogram", "mcp"], env: process.env }),
);
const call = (name, args, options) => client.callTool({ name, arguments: args }, undefined, options);

seen.tools = (await client.listTools()).tools.map((tool) => tool.name);
seen.answered = (await call("asker", { task: "Colour?" }, { onprogress: () => seen.progress++ })).content[0].text;
seen.timeout = await call("slow", { task: "go" }, { timeout: 1500 }).catch((error) => error.code);
await new Promise((resolve) => setTimeout(resolve, 1000));
writeFileSync("go", "");
const repeated = await call("slow", { task: "go" });
seen.fetched = (await call("get-run", { run: repeated.structuredContent.run })).content[0].text;
await client.close();
console.log(JSON.stringify(seen));
