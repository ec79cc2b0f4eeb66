// The message box. A draft stays in it until the server has stored the message, so none is lost.

import { Attachments } from "./attachments.js";
import { DRAFTS } from "./caller.js";
import { byId } from "./dom.js";
import { asMessage, asksToSend, fitToText, newKey, touchOnly } from "./typing.js";

const box = byId("message");
/** For so long after Send, a reload goes on sending. */
const SENDING_MS = 30_000;

export class Composer {
  #conversation = null;
  #attachments = new Attachments(() => this.update());
  /** The latest message that may or may not have arrived: its `fingerprint`, `key` and `sentAt`. */
  #attempt = null;
  /** The files of the other conversations' drafts, by name. They last as long as the page. */
  #setAside = new Map();

  constructor() {
    byId("composer").onsubmit = (event) => {
      event.preventDefault();
      this.#submit();
    };
    // The two buttons take each other's place, so the second click of two would hit the other.
    byId("send").onclick = (event) => event.detail < 2;
    byId("stop").onclick = (event) => event.detail < 2 && this.#conversation.stop();
    box.oninput = () => this.#edited();
    box.onkeydown = (event) => {
      if (!asksToSend(event)) return;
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
    const files = this.#attachments.files;
    const isFirst = !this.#conversation;
    if (!isFirst) {
      this.#edited();
      this.#setAside.set(this.#draftName, files);
    }
    this.#conversation = conversation;
    if (!isFirst) this.#attachments.set(this.#setAside.get(this.#draftName) ?? []);
    this.#setAside.delete(this.#draftName);
    const draft = JSON.parse(sessionStorage.getItem(this.#draftName));
    box.value = early || (draft?.text ?? "");
    this.#attempt = draft?.attempt;
    this.#edited();
    this.focus();
  }

  /** Repeats a message that a reload has cut off, which the server takes only once. */
  sendAgain() {
    if (!(Date.now() - this.#attempt?.sentAt < SENDING_MS)) return false;
    const [typed, files] = JSON.parse(this.#attempt.fingerprint);
    if (files.length || !box.value.startsWith(typed)) return false;
    this.#send(typed, []);
    return true;
  }

  /** Empties the draft, and gives the function that adds it to the one that is open by then. */
  takeDraft() {
    const [text, { files }] = [box.value, this.#attachments];
    box.value = "";
    this.#attachments.set([]);
    return () => {
      this.#attachments.set([...files, ...this.#attachments.files]);
      if (text) this.offer(text);
    };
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
    return `${DRAFTS}${this.#conversation.id}\n${this.#conversation.agent}`;
  }

  #edited() {
    fitToText(box);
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
    this.#attempt.sentAt = Date.now();
    this.#edited();
    this.#send(typed, files);
  }

  #send(typed, files) {
    const attempt = this.#attempt;
    const message = { text: asMessage(typed), files, key: attempt.key };
    const name = this.#draftName;
    this.#conversation.send(
      message,
      () => this.#submit(),
      () => this.#accepted(name, typed, files),
      () => {
        delete attempt.sentAt;
        this.#edited();
      },
    );
  }

  /** The user may already be typing the next message, or be in another conversation. */
  #accepted(name, typed, files) {
    const rest = (text) => (text.startsWith(typed) ? text.slice(typed.length) : text);
    const text = rest(JSON.parse(sessionStorage.getItem(name))?.text ?? "");
    sessionStorage.removeItem(name);
    if (name === this.#draftName) {
      this.#attempt = null;
      box.value = rest(box.value);
      fitToText(box);
      return this.#attachments.remove(files);
    }
    if (text) sessionStorage.setItem(name, JSON.stringify({ text }));
    const unsent = this.#setAside.get(name)?.filter((file) => !files.includes(file));
    this.#setAside.set(name, unsent);
  }
}
