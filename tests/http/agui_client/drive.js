// Drives the official client. Each line of input is one run, and each line of output its outcome.
import { createInterface } from "node:readline";

const [url, version] = process.argv.slice(2);
const { HttpAgent } = await import(version === "early" ? "early-client" : "@ag-ui/client");
const agent = new HttpAgent({ url, threadId: "s" });
agent.connect = (input) => new HttpAgent({ url: `${url}/connect` }).run(input);
let warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));

for await (const line of createInterface({ input: process.stdin })) {
  const { keep, add, stopAt, state, connect, headers = {}, ...parameters } = JSON.parse(line);
  agent.headers = headers;
  if (state) agent.setState(state);
  agent.setMessages([...agent.messages.slice(0, keep), ...add]);
  const events = [];
  let error = null;
  warnings = [];
  try {
    await agent[connect ? "connectAgent" : "runAgent"](parameters, {
      onEvent({ event }) {
        events.push(event);
        if (event.type === stopAt) agent.abortRun();
      },
    });
  } catch (thrown) {
    error = String(thrown);
  }
  const held = { messages: agent.messages, state: agent.state };
  console.log(JSON.stringify({ events, error, warnings, ...held }));
}
