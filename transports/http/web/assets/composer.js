// The message box. A draft stays in it until the server has stored the message, so none is lost.

import { addressedAgent } from "./agents.js";
import { Attachments } from "./attachments.js";
import { DRAFTS } from "./caller.js";
import { byId } from "./dom.js";

const box = byId("message");
const touchOnly = matchMedia("(hover: none) and (pointer: coarse)");

export class Composer {
  #conversation = null;
  #attachments = new Attachments(() => this.update());
  /** The latest message that may or may not have arrived: its `fingerprint` and its `key`. */
  #attempt = null;

  constructor() {
    byId("composer").onsubmit = (event) => {
      event.preventDefault();
      this.#submit();
    };
    byId("stop").onclick = () => this.#conversation.stop();
    box.oninput = () => this.#edited();
    box.onkeydown = (event) => {
      // Safari ends a composition before its Enter arrives, and only the key code tells.
      const composing = event.isComposing || event.keyCode === 229;
      if (event.key !== "Enter" || event.shiftKey || composing || touchOnly.matches) return;
      event.preventDefault();
      this.#submit();
    };
    document.addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || event.isComposing) return;
      if (document.querySelector("dialog[open], :popover-open")) return;
      if (this.#conversation?.state === "streaming") this.#conversation.stop();
    });
  }

  /** Turns to a conversation, with the draft that this tab has for it. */
  open(conversation) {
    // What was typed while the page was loading belongs to the first conversation.
    const early = this.#conversation ? "" : box.value;
    if (this.#conversation) this.#attachments.set([]);
    this.#conversation = conversation;
    const draft = JSON.parse(sessionStorage.getItem(this.#draftName));
    box.value = early || (draft?.text ?? "");
    this.#attempt = draft?.attempt;
    this.#edited();
    this.focus();
  }

  offer(text) {
    box.value = [text, box.value].filter(Boolean).join("\n\n");
    this.#edited();
    box.focus();
  }

  /** On a phone, focus would raise the keyboard over the conversation. */
  focus() {
    if (!touchOnly.matches) box.focus();
  }

  update() {
    const state = this.#conversation?.state;
    const hadFocus = [byId("send"), byId("stop")].includes(document.activeElement);
    const isEmpty = !box.value.trim() && !this.#attachments.files.length;
    byId("send").disabled = state !== "idle" || isEmpty;
    byId("send").hidden = state === "streaming";
    byId("stop").hidden = state !== "streaming";
    byId("composer").dataset.state = state;
    if (hadFocus) this.focus();
  }

  get #draftName() {
    return `${DRAFTS}${this.#conversation.id}\n${addressedAgent}`;
  }

  #edited() {
    box.style.height = "auto";
    box.style.height = `${box.scrollHeight}px`;
    this.update();
    if (!this.#conversation) return;
    const draft = JSON.stringify({ text: box.value, attempt: this.#attempt });
    if (box.value) sessionStorage.setItem(this.#draftName, draft);
    else sessionStorage.removeItem(this.#draftName);
  }

  #submit() {
    if (byId("send").disabled) return;
    const typed = box.value;
    const { files } = this.#attachments;
    const fingerprint = JSON.stringify([typed, files.map((file) => [file.name, file.size])]);
    if (this.#attempt?.fingerprint !== fingerprint) this.#attempt = { fingerprint, key: newKey() };
    this.#edited();
    const message = { text: typed.trim(), files, key: this.#attempt.key };
    this.#conversation.send(
      message,
      () => this.#submit(),
      () => this.#accepted(typed, files),
    );
  }

  #accepted(typed, files) {
    this.#attempt = null;
    // The user may already be typing the next message.
    if (box.value.startsWith(typed)) box.value = box.value.slice(typed.length);
    sessionStorage.removeItem(this.#draftName);
    box.style.height = "auto";
    this.#attachments.remove(files);
  }
}

/** Not `randomUUID`, which plain HTTP does not have beyond localhost. */
function newKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
