// Tells the user what is happening: in a line above the message box, or to a screen reader alone.

import { byId, element, iconButton } from "./dom.js";

const notice = byId("notice");
let whenServerIsBack = null;

/** `whenBack` is for an error that the server's return would outdate. */
export function showError(message, retry, whenBack = null) {
  whenServerIsBack = whenBack;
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

export function serverHasAnswered() {
  const then = whenServerIsBack;
  if (!then) return;
  clearNotice();
  then();
}

export function showProgress(message) {
  whenServerIsBack = null;
  if (notice.textContent === message) return;
  notice.className = "progress";
  notice.replaceChildren(element("p", {}, message));
}

export function clearNotice() {
  whenServerIsBack = null;
  if (notice.contains(document.activeElement)) byId("message").focus();
  notice.className = "";
  notice.replaceChildren();
}

export function announce(message) {
  byId("announcer").replaceChildren(element("p", {}, message));
}
