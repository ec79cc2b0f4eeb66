// The REST API. Every URL is relative to the page, so that both can live under any prefix.

import { addressedAgent } from "./agents.js";
import { isProxied, recognised, turnedAway } from "./caller.js";
import { currentKey } from "./key.js";
import { plainly } from "./wording.js";

const STREAM = { Accept: "text/event-stream" };
const PROGRESS = "?progress=true";
const POLL_TIMEOUT_MS = 30_000;
const segment = encodeURIComponent;
/** The routes that are the server's, or name their agent already. */
const SHARED = /^(me$|agents$|agent\/|approvals)/;

/** `code` is the problem's `error`, if the server sent one. `waitMs` is its `Retry-After`. */
export class ApiError extends Error {
  constructor(message = "The server cannot be reached.", details = { retriable: true }) {
    super(message);
    Object.assign(this, details);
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

/** Asks who is calling. It does not return if that has changed, since the page starts afresh. */
export async function identify() {
  for (let isFirstTry = true; ; isFirstTry = false) {
    const key = currentKey();
    const response = await call("me", { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) });
    const isJson = Boolean(response.headers.get("Content-Type")?.includes("json"));
    if (response.ok && isJson) return recognised(await response.json().catch(unreachable));
    // In place of a 401, a proxy may answer with its sign-in page, or with a redirect to it.
    const isSignInPage = !isJson && [0, 200, 403].includes(response.status);
    if (!isSignInPage && response.status !== 401) throw await refusal(response);
    // A proxy may refuse one request as it renews a sign-in.
    if (!(isFirstTry && isProxied())) await turnedAway(key, isSignInPage);
  }
}

export async function request(path, options = {}) {
  // What one user wrote or chose must not be sent in the name of the next.
  if (options.method && isProxied()) await identify();
  const response = await call(path, options);
  if (response.ok) return response;
  if ([0, 401, 403].includes(response.status)) await identify();
  throw await refusal(response);
}

/** A redirect is not followed, and has the status 0. */
export function call(path, { headers, ...options }) {
  if (addressedAgent && !SHARED.test(path)) path = `agent/${segment(addressedAgent)}/${path}`;
  const key = currentKey();
  headers = { ...headers, ...(key && { Authorization: `Bearer ${key}` }) };
  return fetch(path, { ...options, headers, redirect: "manual", cache: "no-store" }).catch(
    unreachable,
  );
}

function unreachable() {
  throw new ApiError();
}

export async function refusal(response) {
  const { status } = response;
  // A proxy's error is not a problem document.
  const problem = await response.json().catch(() => null);
  const unexplained =
    status === 429
      ? "There have been too many requests."
      : `The server answered with ${status ? `status ${status}` : "a redirect"}.`;
  const waitMs = retryAfterMs(response);
  return new ApiError(plainly(problem?.message ?? unexplained, waitMs), {
    code: problem?.error,
    retriable: Boolean(problem?.retriable) || status >= 500 || waitMs > 0,
    waitMs,
  });
}

/** The header holds seconds or a date. */
function retryAfterMs(response) {
  const value = response.headers.get("Retry-After");
  return Math.max(0, /^\d+$/.test(value) ? value * 1000 : Date.parse(value) - Date.now()) || 0;
}

async function read(path, options) {
  return parseJson(await (await request(path, options)).text().catch(unreachable));
}

export const agents = () => read("agents");
/** `GET /me` as one agent answers it, since each has operators of its own. */
export const standing = (agent) => read(`agent/${segment(agent)}/me`);
export const stats = () => read("stats", { signal: AbortSignal.timeout(10_000) });
export const tools = () => read("tools");
export const remove = (id) => request(`sessions/${segment(id)}`, { method: "DELETE" });

export const requests = (id, turnId) =>
  read(`sessions/${segment(id)}/turns/${segment(turnId)}/requests`);

export const memory = () => read("memory");
/** It can be sent as the page closes. A fact's id means nothing in another owner's memory. */
export async function forget(id) {
  const response = await call(`memory/${segment(id)}`, { method: "DELETE", keepalive: true });
  if (!response.ok) throw await refusal(response);
}
export const forgetAll = () => request("memory", { method: "DELETE" });

export function sessions(limit, after, q) {
  return read(`sessions?${new URLSearchParams({ limit, after, ...(q && { q }) })}`);
}

/** `page` has `limit`, and may have `before` and `branch`. */
export function session(id, page, signal) {
  return read(`sessions/${segment(id)}?${new URLSearchParams(page)}`, { signal });
}

export function cancel(id, turnId) {
  const signal = AbortSignal.timeout(10_000);
  return request(`sessions/${segment(id)}/cancel?message_id=${turnId}`, { method: "POST", signal });
}

export const run = (id, runId, signal) =>
  read(`sessions/${segment(id)}/runs/${segment(runId)}`, { signal });

export const withdraw = (id, callId) =>
  request(`sessions/${segment(id)}/approvals/${segment(callId)}`, { method: "DELETE" });

export function rename(id, title) {
  const [headers, body] = [{ "Content-Type": "application/json" }, JSON.stringify({ title })];
  return request(`sessions/${segment(id)}`, { method: "PATCH", headers, body });
}

/** Without `feedback`, it takes the rating back. */
export function rate(id, turnId, feedback) {
  const path = `sessions/${segment(id)}/turns/${segment(turnId)}/feedback`;
  if (!feedback) return request(path, { method: "DELETE" });
  const [headers, body] = [{ "Content-Type": "application/json" }, JSON.stringify(feedback)];
  return request(path, { method: "PUT", headers, body });
}

export const file = async (id) => (await request(`files/${segment(id)}`)).blob().catch(unreachable);

export function approvals(limit, after) {
  const signal = AbortSignal.timeout(POLL_TIMEOUT_MS);
  return read(`approvals?${new URLSearchParams({ limit, after })}`, { signal });
}

export const approval = (id) =>
  read(`approvals/${segment(id)}`, { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) });

export const decide = (id, approve, reason) => post(`approvals/${segment(id)}`, { approve, reason });

// The calls below answer with a stream of events.

/** `fork` may have `branch` or `replaces`. */
export function send(agent, id, { text, files, key, fork }) {
  const path = `agent/${segment(agent)}/chat/stream`;
  const headers = { ...STREAM, "Idempotency-Key": key };
  const fields = { message: text, ...(id && { session_id: id }), ...fork };
  if (!files.length) return post(path + PROGRESS, fields, headers);
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  for (const file of files) body.append("files", file);
  return request(`${path}/multipart${PROGRESS}`, { method: "POST", headers, body });
}

export function answer(id, callId, approve, signal) {
  const path = `sessions/${segment(id)}/approvals/${segment(callId)}`;
  return post(path + PROGRESS, { approve }, STREAM, signal);
}

export function resume(id, runId, signal) {
  const path = `sessions/${segment(id)}/resume${PROGRESS}&run_id=${segment(runId)}`;
  return request(path, { method: "POST", headers: STREAM, signal });
}

export function join(id, lastEventId, signal) {
  const headers = { ...STREAM, ...(lastEventId && { "Last-Event-ID": lastEventId }) };
  return request(`sessions/${segment(id)}/stream${PROGRESS}`, { headers, signal });
}

export function takeover(id, lastEventId, signal) {
  const headers = { ...STREAM, ...(lastEventId && { "Last-Event-ID": lastEventId }) };
  return request(`sessions/${segment(id)}/takeover`, { headers, signal });
}

function post(path, fields, headers, signal) {
  headers = { ...headers, "Content-Type": "application/json" };
  return request(path, { method: "POST", headers, body: JSON.stringify(fields), signal });
}
