// Asks the server for a visitor's identity, which an agent with `web.visitors` gives to anybody.

const agent = new URLSearchParams(location.search).get("agent");
const ROUTE = agent ? `agent/${encodeURIComponent(agent)}/visitors` : "visitors";

export const isVisitors = (token) => Boolean(token?.startsWith("visitor."));

/** Gives a token, or null if the agent takes no visitors. A token that is `held` is renewed. */
export async function visit(held) {
  const headers = held ? { Authorization: `Bearer ${held}` } : {};
  const response = await fetch(ROUTE, { method: "POST", headers, redirect: "manual" }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const body = await response.json().catch(() => null);
  if (response.status === 429) throw new Error("The chat is busy. Try again in a minute.");
  if (response.status >= 500) throw new Error(body?.message ?? "The server cannot be reached.");
  return (response.ok && body?.token) || null;
}
