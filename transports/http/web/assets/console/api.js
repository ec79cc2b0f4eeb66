// The operators' routes.

import { call, identify, parseJson, refusal, request } from "../api.js";

const segment = encodeURIComponent;
const TIMEOUT_MS = 30_000;

export const addressOf = (owner, id) => `sessions/${segment(owner)}/${segment(id)}`;

/**
 * Gives a function that reads the route, and gives null if nothing has changed since it last did.
 * The server puts only the other reads in the audit log.
 */
export function watcher(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  let tag;
  return async () => {
    const response = await call(`operator/${path}?${new URLSearchParams(given)}`, {
      headers: tag && { "If-None-Match": tag },
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (response.status === 304) return null;
    if ([0, 401, 403].includes(response.status)) await identify();
    if (!response.ok) throw await refusal(response);
    const body = parseJson(await response.text());
    tag = response.headers.get("ETag");
    return body;
  };
}

export const read = (path, query) => watcher(path, query)();

export const file = async (address, id) => (await request(`operator/${address}/files/${segment(id)}`)).blob();

/** `body` is JSON as text. A request that is repeated with its `key` takes effect once. */
export function act(path, body, key) {
  const headers = { "Content-Type": "application/json", ...(key && { "Idempotency-Key": key }) };
  return request(`operator/${path}`, { method: "POST", headers, body });
}
