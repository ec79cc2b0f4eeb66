// Starts the page in its compact form, inside the frame that widget.js puts on a site.
//
// The server lets only the sites of `web.origins` frame it, so its parent is one of those.

import { byId, element, iconButton } from "./dom.js";
import { isVisitors, visit } from "./visitor.js";

/** Storage that ends with the frame, so that one user's token and drafts never reach the next. */
class Forgetful {
  getItem(name) {
    return Object.hasOwn(this, name) ? this[name] : null;
  }
  setItem(name, value) {
    this[name] = String(value);
  }
  removeItem(name) {
    delete this[name];
  }
}

for (const name of ["localStorage", "sessionStorage"]) {
  Object.defineProperty(window, name, { value: new Forgetful() });
}
// Where Firefox denies a frame storage, it denies it channels to other tabs too.
try {
  new BroadcastChannel("").close();
} catch {
  window.BroadcastChannel = class extends EventTarget {
    postMessage() {}
  };
}
const { KEY } = await import("./key.js");
const agent = new URLSearchParams(location.search).get("agent");
let site = "*";
let wantsFocus = false;
const tell = (message) => parent.postMessage(message, site);
const close = () => tell({ type: "close" });

async function read(path, token) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const address = agent ? `agent/${encodeURIComponent(agent)}/${path}` : path;
  const response = await fetch(address, { headers }).catch(() => null);
  return response?.ok ? response.json().catch(() => null) : null;
}

async function start({ token, visitor }) {
  try {
    token ||= await visit(visitor);
  } catch (error) {
    const { showError } = await import("./notices.js");
    return showError(error.message, () => start({ visitor }));
  }
  if (token) sessionStorage.setItem(KEY, token);
  if (isVisitors(token) && token !== visitor) tell({ type: "visitor", token });
  const latest = (await read("sessions?limit=1", token))?.sessions[0];
  const hash = latest ? new URLSearchParams({ session: latest.session_id }) : "";
  history.replaceState(null, "", `#${hash}`);
  await import("./main.js");
}

/** The same user goes on where they were. Until that is known, nothing of theirs is to be seen. */
async function changeToken(token) {
  document.documentElement.classList.add("checking");
  const [{ caller }, next] = await Promise.all([import("./caller.js"), read("me", token)]);
  if (!caller || next?.owner !== caller.owner) return location.reload();
  sessionStorage.setItem(KEY, token);
  document.documentElement.classList.remove("checking");
}

let handled = Promise.resolve();
addEventListener("message", ({ source, origin, data }) => {
  if (source !== parent) return;
  site = origin;
  wantsFocus ||= data.wantsFocus || data.type === "focus";
  if (data.type === "focus") byId("message").focus();
  if (data.type === "start") handled = start(data);
  if (data.type === "token") handled = handled.then(() => changeToken(data.token));
});

// A chat that opens by itself on the site's next page must not take the focus from that page.
const focusBox = byId("message").focus.bind(byId("message"));
byId("message").focus = () => (wantsFocus || document.hasFocus()) && focusBox();

// A frame's own links would each add a step to the site's Back button.
addEventListener("click", (event) => {
  const target = event.target.closest("a")?.getAttribute("href");
  if (!target?.startsWith("#") || event.defaultPrevented) return;
  event.preventDefault();
  location.replace(target);
});

// Escape closes the chat, unless it has something nearer to end: a reply, an edit or a dialog.
addEventListener(
  "keydown",
  (event) => {
    const nearer = "dialog[open]:not([closedby=none]), :popover-open, #stop:not([hidden]), #thread textarea";
    if (event.key === "Escape" && !event.isComposing && !document.querySelector(nearer)) close();
  },
  { capture: true },
);

document.querySelector(".bar").append(
  iconButton("plus", "New conversation", () => location.replace("#")),
  iconButton("close", "Close chat", close),
);
byId("title").before(element("strong", { id: "site-title", dir: "auto" }, document.title));

// Users sign in on the site, which hands the frame their token.
byId("key-title").textContent = "Sign in to chat";
byId("key-title").nextElementSibling.textContent = "Sign in on this site, or load the page again.";
for (const dialog of [byId("key-dialog"), byId("lapsed-dialog")]) {
  const button = element("button", { type: "button", onclick: close }, "Close chat");
  dialog.querySelector(".actions").append(button);
}

if (parent === window) location.replace(`./${location.search}`);
else tell({ type: "ready" });
