// Drives the official client. Each line of input is one run, and each line of output its outcome.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const agent = new HttpAgent({ url: process.argv[2], threadId: "s" });
let warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));

for await (const line of createInterface({ input: process.stdin })) {
  const { keep, add, stopAt, headers = {}, ...parameters } = JSON.parse(line);
  agent.headers = headers;
  agent.setMessages([...agent.messages.slice(0, keep), ...add]);
  const events = [];
  let error = null;
  warnings = [];
  try {
    await agent.runAgent(parameters, {
      onEvent({ event }) {
        events.push(event);
        if (event.type === stopAt) agent.abortRun();
      },
    });
  } catch (thrown) {
    error = String(thrown);
  }
  console.log(JSON.stringify({ events, error, warnings, messages: agent.messages }));
}
