// Keeps the API key, and asks for one when the server wants it.

import { byId } from "./dom.js";

// Agents that are mounted on one origin do not get each other's keys.
const STORED = `holodeck.key:${location.pathname}`;
const dialog = byId("key-dialog");
let asking = null;

export const currentKey = () => sessionStorage.getItem(STORED) ?? localStorage.getItem(STORED);

/** Resolves once there is a key to try in place of `refused`. Requests share one dialog. */
export async function replaceKey(refused) {
  if (!asking && currentKey() !== refused) return;
  await (asking ??= ask(refused));
}

function ask(refused) {
  forget();
  byId("key-refused").textContent = refused ? "The server did not accept that key." : "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onsubmit = (event) => {
      event.preventDefault();
      const storage = byId("remember").checked ? localStorage : sessionStorage;
      storage.setItem(STORED, byId("key").value.trim());
      byId("key").value = "";
      byId("forget-key").hidden = false;
      asking = null;
      dialog.close();
      resolve();
    };
  });
}

function forget() {
  sessionStorage.removeItem(STORED);
  localStorage.removeItem(STORED);
}

// Nothing works without a key, so Escape does not dismiss the question.
dialog.onclose = () => asking && !dialog.open && dialog.showModal();
byId("forget-key").hidden = !currentKey();
byId("forget-key").onclick = () => {
  forget();
  location.replace(location.pathname);
};
