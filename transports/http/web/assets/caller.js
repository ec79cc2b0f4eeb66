// Knows who is signed in, and leaves nothing of theirs in any tab once they no longer are.
//
// `localStorage` names the browser's one owner, and `sessionStorage` the owner whose things a tab
// holds. A tab in which they differ starts afresh, even if it was closed or asleep at the time.

import { byId, showInsistently } from "./dom.js";
import { KEY, askForKey, currentKey, forgetKey } from "./key.js";
import { isVisitors, visit } from "./visitor.js";
import { revealed } from "./wording.js";

const OWNER = `holodeck.owner:${location.pathname}`;
/** For the page that loads next: the `key` or `proxy` that has lapsed, or a `visitor` signs in. */
const LAPSED = `holodeck.lapsed:${location.pathname}`;
/** The drafts of a sign-in that has lapsed at a proxy, until it is known who comes back. */
const PARKED = `holodeck.parked:${location.pathname}`;
export const DRAFTS = `holodeck.draft:${location.pathname}#`;
/** The owner of everything on a server that asks nobody to sign in. */
const NOBODY = "default";
const NEVER = new Promise(() => {});
/** In a widget, the site keeps the visitor's token. The console is of no use to a visitor. */
const MAY_VISIT = parent === window && !location.pathname.endsWith("/console");
/** A new tab becomes a visitor by itself, which must not sign out a tab that has a key. */
const ownerEntry = () => (isVisitors(currentKey()) ? `${OWNER}#visitor` : OWNER);

/** `owner` and `roles`, once the server has said. */
export let caller = null;
let hasKey = false;

/** Whether something in front of the server signs the user in, and so can change who they are. */
export const isProxied = () => Boolean(caller) && !hasKey && caller.owner !== NOBODY;

/** Takes the body of `GET /me`. */
export async function recognised(answer) {
  if (caller && caller.owner !== answer.owner) {
    localStorage.setItem(ownerEntry(), answer.owner);
    return restart();
  }
  if (!caller) begin(answer.owner);
  caller = answer;
  byId("caller").hidden = Boolean(caller.is_visitor) || (!hasKey && !isProxied());
  if (caller.is_visitor) byId("forget-key").textContent = "Sign in";
  byId("owner").textContent = revealed(caller.owner);
  byId("caller").title = caller.roles.length ? `Roles: ${caller.roles.join(", ")}` : "";
}

/** The server, or a proxy, did not let `key` in. Resolves when there is another key to try. */
export async function turnedAway(key, byProxy) {
  if (isOutdated()) return restart(isProxied() && "proxy");
  const owner = sessionStorage.getItem(OWNER);
  if (owner && isVisitors(key)) return signOut();
  if (owner) return signOut(key || hasKey ? "key" : owner !== NOBODY && "proxy");
  if (key !== currentKey()) return;
  const lapsed = sessionStorage.getItem(LAPSED);
  if (byProxy || lapsed === "proxy") {
    showInsistently(byId("lapsed-dialog"));
    return NEVER;
  }
  forgetKey();
  const token = !lapsed && (!key || isVisitors(key)) && MAY_VISIT && (await visit());
  if (token) return localStorage.setItem(KEY, token);
  const earlier = lapsed === "key" ? "The server no longer accepts your key." : "";
  await askForKey(key && !isVisitors(key) ? "The server did not accept that key." : earlier);
}

function begin(owner) {
  if ((sessionStorage.getItem(OWNER) ?? owner) !== owner) clearTab();
  sessionStorage.removeItem(LAPSED);
  unpark(owner);
  localStorage.setItem(ownerEntry(), owner);
  sessionStorage.setItem(OWNER, owner);
  hasKey = Boolean(currentKey());
  byId("forget-key").hidden = !hasKey;
}

function signOut(lapsed) {
  forgetKey();
  localStorage.removeItem(OWNER);
  return restart(lapsed);
}

/** Loading the page again is the one sure way to empty it. */
function restart(lapsed) {
  if (document.body.hidden) return NEVER;
  document.body.hidden = true;
  if (lapsed) sessionStorage.setItem(LAPSED, lapsed);
  if (lapsed === "proxy") park();
  clearTab();
  // Until the new page comes, a reply that ends could still save the draft.
  addEventListener("pagehide", clearTab);
  location.reload();
  return NEVER;
}

function park() {
  const drafts = Object.entries(sessionStorage).filter(([name]) => name.startsWith(DRAFTS));
  const parked = { owner: sessionStorage.getItem(OWNER), hash: location.hash, drafts };
  if (drafts.length) sessionStorage.setItem(PARKED, JSON.stringify(parked));
}

function unpark(owner) {
  const parked = JSON.parse(sessionStorage.getItem(PARKED));
  sessionStorage.removeItem(PARKED);
  if (parked?.owner !== owner) return;
  for (const [name, draft] of parked.drafts) sessionStorage.setItem(name, draft);
  if (!location.hash) history.replaceState(null, "", parked.hash);
}

function clearTab() {
  for (const name of Object.keys(sessionStorage)) {
    if (name === KEY || name === OWNER || name.startsWith(DRAFTS)) sessionStorage.removeItem(name);
  }
  history.replaceState(null, "", location.pathname + location.search);
}

function isOutdated() {
  const owner = sessionStorage.getItem(OWNER);
  return owner !== null && owner !== localStorage.getItem(ownerEntry());
}

if (isOutdated()) clearTab();
addEventListener("storage", () => isOutdated() && restart(isProxied() && "proxy"));
// The Back button can bring back a whole page as it was, whoever has signed in since.
addEventListener("pageshow", (event) => event.persisted && location.reload());
byId("forget-key").onclick = () => signOut(caller.is_visitor && "visitor");
byId("sign-in").onclick = () => location.reload();
