// What the message box and the editor of an earlier message have in common.

export const touchOnly = matchMedia("(hover: none) and (pointer: coarse)");

export function asksToSend(event) {
  // Safari ends a composition before its Enter arrives, and only the key code tells.
  const composing = event.isComposing || event.keyCode === 229;
  return event.key === "Enter" && !event.shiftKey && !composing && !touchOnly.matches;
}

/** What comes along when a terminal's output is pasted: colours, cursor moves and links. */
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-~])/g;

/** Without the blank lines around it. The first line keeps its indent, as code needs. */
export function asMessage(typed) {
  return typed.replace(ESCAPES, "").trimEnd().replace(/^\s*\n/, "");
}

export function fitToText(box) {
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
}

/** An idempotency key. Not `randomUUID`, which plain HTTP does not have beyond localhost. */
export function newKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
