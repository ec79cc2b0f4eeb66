// Talks to a server with the official client, and prints what it saw.
// The arguments are a URL, or a command that speaks on standard input and output.

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [command, ...args] = process.argv.slice(2);
const seen = { errors: [], questions: [] };
const client = new Client({ name: "drive", version: "1" }, { capabilities: { elicitation: {} } });
client.onerror = (error) => seen.errors.push(error.message);
client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
  seen.questions.push(params.message);
  return { action: "accept", content: { approve: true } };
});
await client.connect(
  args.length
    ? new StdioClientTransport({ command, args, env: process.env })
    : new StreamableHTTPClientTransport(new URL(command)),
  { timeout: 120_000 },
);

async function ask(message, options) {
  const call = { name: "demo", arguments: { message, session_id: "s" } };
  const result = await client.callTool(call, undefined, { timeout: 120_000, ...options });
  return result.structuredContent;
}

seen.tools = (await client.listTools()).tools.map(({ name }) => name);
seen.approved = await ask("Refund 7");
const stop = new AbortController();
const onprogress = ({ message }) => message === "Writing" && stop.abort();
await ask("Count", { signal: stop.signal, onprogress }).catch(() => {});
seen.cancelled = await ask("");
await client.close();
console.log(JSON.stringify(seen));
