// Tells the user what is happening: in a line above the message box, or to a screen reader alone.

import { byId, element, iconButton } from "./dom.js";

const notice = byId("notice");

export function showError(message, retry) {
  const again = () => {
    clearNotice();
    retry();
  };
  notice.className = "problem";
  notice.replaceChildren(
    element("p", {}, message),
    ...(retry ? [element("button", { onclick: again }, "Retry")] : []),
    iconButton("close", "Dismiss", clearNotice),
  );
}

export function showProgress(message) {
  if (notice.textContent === message) return;
  notice.className = "progress";
  notice.replaceChildren(element("p", {}, message));
}

export function clearNotice() {
  if (notice.contains(document.activeElement)) byId("message").focus();
  notice.className = "";
  notice.replaceChildren();
}

export function announce(message) {
  byId("announcer").replaceChildren(element("p", {}, message));
}
