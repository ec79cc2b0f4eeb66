// Makes a button that copies some text.

import { icon, iconButton } from "./dom.js";
import { announce, showError } from "./notices.js";

/** Browsers have no clipboard on plain HTTP beyond localhost, and the button is then hidden. */
export function copyButton(label, readText) {
  const button = iconButton("copy", label, async () => {
    try {
      await navigator.clipboard.writeText(readText());
    } catch {
      return showError("The browser did not allow copying.");
    }
    announce("Copied.");
    button.replaceChildren(icon("check"));
    setTimeout(() => button.replaceChildren(icon("copy")), 1500);
  });
  return Object.assign(button, { title: label, hidden: !navigator.clipboard });
}
