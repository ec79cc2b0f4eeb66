// Shows a user's message, lets them edit it, and steps between its versions.

import { element, titledButton } from "./dom.js";
import { fileList } from "./files.js";
import { asMessage, asksToSend, fitToText, newKey } from "./typing.js";

export class Question {
  #turnId;
  #actions;
  #bubble;
  #steps = element("span", { className: "versions" });
  #edit = titledButton("rename", "Edit message", () => this.#openEditor());
  controls = element("div", { className: "controls" }, this.#steps, this.#edit);

  /** `actions` has `replace(turnId, text, key, retry)`, `step(turnId, direction, top)`, `file(id)`. */
  constructor(turnId, { text, files }, actions) {
    this.text = text;
    this.files = files;
    this.#turnId = turnId;
    this.#actions = actions;
    this.#bubble = text && element("p", { className: "verbatim", dir: "auto" }, text);
    this.node = element(
      "div",
      { className: "asked" },
      element("h2", { className: "unseen" }, "You"),
      files.length > 0 && fileList(files, actions.file),
      this.#bubble,
      this.controls,
    );
  }

  showVersions(turnIds = []) {
    const index = turnIds.indexOf(this.#turnId);
    const label = `${index + 1} / ${turnIds.length}`;
    if (index < 0 || this.#steps.textContent === label) return;
    this.version = `${index + 1} of ${turnIds.length}`;
    const step = (name, direction) => {
      const other = turnIds[index + direction];
      const top = () => this.controls.getBoundingClientRect().top;
      const go = () => other && this.#actions.step(other, direction, top());
      // Not `disabled`, which would drop the focus at either end.
      return Object.assign(titledButton("chevron", name, go), { ariaDisabled: String(!other) });
    };
    this.#steps.replaceChildren(step("Previous version", -1), label, step("Next version", 1));
  }

  showLeftOut() {
    if (this.node.querySelector(".shortfall")) return;
    this.node.append(element("p", { className: "shortfall" }, "The agent does not see this message."));
  }

  focusStep(direction) {
    const button = direction < 0 ? this.#steps.firstChild : this.#steps.lastChild;
    button?.focus({ preventScroll: true });
  }

  /** It stays open until the server has the message, so that no edit is lost. */
  #openEditor() {
    const box = element("textarea", { value: this.text, dir: "auto", ariaLabel: "Edited text" });
    const close = () => {
      form.replaceWith(...[this.#bubble, this.controls].filter(Boolean));
      this.#edit.focus();
    };
    const cancel = element("button", { type: "button", onclick: close }, "Cancel");
    const send = element("button", { className: "primary" }, "Save and send");
    const buttons = element("div", { className: "actions" }, cancel, send);
    const form = element("form", { className: "editor" }, box, buttons);
    let key;
    const submit = () => {
      if (send.disabled || !form.isConnected) return;
      this.#actions.replace(this.#turnId, asMessage(box.value), key, submit);
    };
    box.oninput = () => {
      key = newKey();
      send.disabled = !box.value.trim();
      fitToText(box);
    };
    form.onsubmit = (event) => {
      event.preventDefault();
      submit();
    };
    form.onkeydown = (event) => {
      if (event.key === "Escape" && !event.isComposing) {
        event.stopPropagation();
        close();
      } else if (event.target === box && asksToSend(event)) {
        form.onsubmit(event);
      }
    };
    if (this.#bubble) this.#bubble.remove();
    this.controls.replaceWith(form);
    box.oninput();
    box.focus();
  }
}
