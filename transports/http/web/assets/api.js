// The REST API. Every URL is relative to the page, so that both can live under any prefix.

import { currentKey, replaceKey } from "./key.js";

const STREAM = { Accept: "text/event-stream" };
const segment = encodeURIComponent;

/** `status` is 0 when no answer came. */
export class ApiError extends Error {
  constructor(message = "The server cannot be reached.", status = 0, retriable = true) {
    super(message);
    Object.assign(this, { status, retriable });
  }
}

/** A 64-bit id in a tool's arguments keeps its digits, since people approve what they see. */
export function parseJson(text) {
  return JSON.parse(text, (_, value, context) =>
    context && Number.isInteger(value) && !Number.isSafeInteger(value)
      ? JSON.rawJSON(context.source)
      : value,
  );
}

async function request(path, { headers, accepted, ...options } = {}) {
  for (;;) {
    const key = currentKey();
    const response = await fetch(path, {
      ...options,
      headers: { ...headers, ...(key && { Authorization: `Bearer ${key}` }) },
    }).catch(unreachable);
    if (response.ok || response.status === accepted) return response;
    if (response.status !== 401) throw await refusal(response);
    await replaceKey(key);
  }
}

function unreachable() {
  throw new ApiError();
}

async function refusal(response) {
  const { status } = response;
  // A proxy's error is not a problem document.
  const problem = await response.json().catch(() => null);
  const message = problem?.message ?? `The server answered with status ${status}.`;
  return new ApiError(message, status, Boolean(problem?.retriable) || status >= 500);
}

async function read(path, options) {
  return parseJson(await (await request(path, options)).text().catch(unreachable));
}

export const health = () => read("health", { accepted: 503 });
export const stats = () => read("stats", { signal: AbortSignal.timeout(10_000) });
export const tools = () => read("tools");
export const sessions = (limit, after) => read(`sessions?${new URLSearchParams({ limit, after })}`);
export const session = (id, signal) => read(`sessions/${segment(id)}`, { signal });
export const remove = (id) => request(`sessions/${segment(id)}`, { method: "DELETE" });
export const cancel = (id) => request(`sessions/${segment(id)}/cancel`, { method: "POST" });

// The calls below answer with a stream of events.

export function send(agent, id, { text, files, key }, signal) {
  const path = `agent/${segment(agent)}/chat/stream`;
  const headers = { ...STREAM, "Idempotency-Key": key };
  const fields = { message: text, ...(id && { session_id: id }) };
  if (!files.length) return post(path, fields, headers, signal);
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  for (const file of files) body.append("files", file);
  return request(`${path}/multipart`, { method: "POST", headers, body, signal });
}

export function answer(id, callId, approve, signal) {
  return post(`sessions/${segment(id)}/approvals/${segment(callId)}`, { approve }, STREAM, signal);
}

export function join(id, lastEventId, signal) {
  const headers = { ...STREAM, ...(lastEventId && { "Last-Event-ID": lastEventId }) };
  return request(`sessions/${segment(id)}/stream`, { headers, signal });
}

function post(path, fields, headers, signal) {
  headers = { ...headers, "Content-Type": "application/json" };
  return request(path, { method: "POST", headers, body: JSON.stringify(fields), signal });
}
