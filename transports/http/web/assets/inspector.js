// Shows what the models were sent in one turn, what they replied, and when each thing ran.

import * as api from "./api.js";
import { byId, element, icon } from "./dom.js";
import { argumentsText } from "./tool-card.js";
import { counted, elapsed, revealed, spendOf } from "./wording.js";

const dialog = byId("inspector");
const state = byId("inspector-state");
const body = byId("inspected");
let loads = 0;

byId("close-inspector").onclick = () => dialog.close();
dialog.onclose = () => dialog.open || body.replaceChildren();

export async function inspect(sessionId, turnId, read = api.requests) {
  const load = ++loads;
  state.textContent = "Loading…";
  dialog.showModal();
  try {
    const { requests } = await read(sessionId, turnId);
    if (load !== loads) return;
    state.textContent = "";
    body.replaceChildren(timeline(requests), ...requests.map(section));
  } catch (error) {
    if (load === loads) state.textContent = error.message;
  }
}

function timeline(requests) {
  const steps = requests
    .flatMap((request, number) => [
      ...(request.model ? [{ ...request, name: `Request ${number + 1}`, kind: "model" }] : []),
      ...request.hooks.map((run) => ({ ...run, name: `${run.when} ${run.name}`, kind: "call" })),
      ...request.tool_calls.filter((call) => call.at).map((call) => ({ ...call, kind: "call" })),
    ])
    .map((step) => ({ ...step, from: Date.parse(step.at), ms: step.duration_ms ?? 0 }))
    .sort((one, other) => one.from - other.from);
  const start = Math.min(...steps.map((step) => step.from));
  const whole = Math.max(1, ...steps.map((step) => step.from + step.ms - start));
  const rows = steps.map(({ name, kind, from, ms, duration_ms }) => {
    const bar = element("span", { className: kind });
    bar.style.left = `${(100 * (from - start)) / whole}%`;
    bar.style.width = `${(100 * ms) / whole}%`;
    return element(
      "li",
      { title: `From ${elapsed(from - start)}` },
      element("span", {}, revealed(name)),
      element("span", { className: "track", ariaHidden: true }, bar),
      element("span", {}, duration_ms === null ? "–" : elapsed(ms)),
    );
  });
  return element("ol", { className: "timeline", ariaLabel: "Timeline" }, ...rows);
}

function section(request, number) {
  if (!request.model) return element("section", {}, element("h3", {}, "No model was asked"), hooks(request));
  const { agent, to_sdk, instructions, tools, messages, context, tokens_used } = request;
  const title = [`Request ${number + 1}`, agent, to_sdk && "as handed to the Claude Agent SDK"];
  const split = `${tokens_used.prompt_tokens} in, ${tokens_used.completion_tokens} out`;
  const spend = spendOf({ ...request, execution_time_ms: request.duration_ms });
  // A provider says `stop` of a reply that makes calls, too.
  const calls = !to_sdk && request.finish_reason === "stop" && request.tool_calls.length;
  const ending = calls ? counted(calls, "call") : (request.finish_reason ?? "");
  return element(
    "section",
    {},
    element("h3", {}, title.filter(Boolean).join(" · ")),
    element("p", { className: "caption" }, `${spend} · ${split}`),
    fold("Instructions", counted([...instructions].length, "character"), () => [text(instructions)]),
    fold("Tools", String(tools.length), () => tools.flatMap(tool)),
    fold("Messages", String(messages.length), () => messages.flatMap(message)),
    context && fold("Context", "from the client", () => [text(context)]),
    Object.assign(fold("Reply", ending, () => reply(request)), { open: true }),
    request.hooks.length > 0 && hooks(request),
  );
}

function hooks({ hooks: runs }) {
  const parts = () => runs.flatMap((run) => [label(`${run.when} ${run.name}: ${run.outcome}`), text(run.text)]);
  const open = runs.some((run) => run.outcome !== "passed");
  return Object.assign(fold("Hooks", String(runs.length), parts), { open });
}

/** It is filled when first opened, since every request holds the whole conversation. */
function fold(name, remark, parts) {
  const summary = element("summary", {}, icon("chevron"), name, element("span", {}, remark));
  const ontoggle = ({ target }) => target.children.length > 1 || target.append(element("div", {}, ...parts()));
  return element("details", { ontoggle }, summary);
}

function tool({ name, description, parameters }) {
  return [label(name), text(description), element("pre", {}, argumentsText(parameters))];
}

function message({ role, content, files, tool_calls }) {
  return [
    ...(content ? [label(role), text(content)] : []),
    ...files.flatMap((file) => [label(`${role} attaches ${file.filename}`), text(file.text)]),
    ...tool_calls.flatMap(call),
  ];
}

function reply({ reasoning, content, tool_calls, error }) {
  return [
    ...(reasoning ? [label("reasoning"), text(reasoning)] : []),
    ...message({ role: "assistant", content, files: [], tool_calls }),
    error && element("p", { className: "refused" }, error),
  ];
}

function call({ name, arguments: values, status, result }) {
  return [
    label(`assistant calls ${name}`),
    element("pre", {}, argumentsText(values)),
    ...(result === null ? [] : [label(status === "error" ? "error" : "result"), text(result)]),
  ];
}

function label(name) {
  return element("p", { className: "caption" }, revealed(name));
}

function text(content) {
  return content && element("p", { className: "verbatim", dir: "auto" }, content);
}
