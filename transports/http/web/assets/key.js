// Keeps the API key, and asks for one when the server wants it.

import { byId, showInsistently } from "./dom.js";

// Agents that are mounted on one origin do not get each other's keys.
export const KEY = `holodeck.key:${location.pathname}`;

export const currentKey = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export function forgetKey() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}

/** Resolves once there is a key to try. */
export function askForKey(complaint) {
  const dialog = byId("key-dialog");
  byId("key-refused").textContent = complaint;
  const close = showInsistently(dialog);
  return new Promise((resolve) => {
    dialog.onsubmit = (event) => {
      event.preventDefault();
      forgetKey();
      const storage = byId("remember").checked ? localStorage : sessionStorage;
      storage.setItem(KEY, byId("key").value.trim());
      byId("key").value = "";
      close();
      resolve();
    };
  });
}
