// Shows one turn: the user's message, the reply's text and tool cards in order, and how it ended.

import { copyButton } from "./clipboard.js";
import { element, fileChip } from "./dom.js";
import { Prose } from "./prose.js";

export class Turn {
  /** Whether what is shown is final, so that the stored turn need not be drawn again. */
  settled = false;
  #reply = element("div", { className: "reply" });
  #texts = [];
  #growing = null;

  /** A turn that goes on after an approval has no `question`. */
  constructor(agent, question) {
    this.node = element(
      "article",
      { className: "turn" },
      question && asked(question),
      element("h2", { className: "unseen" }, agent),
      this.#reply,
    );
  }

  get text() {
    return this.#texts.map((prose) => prose.source).join("\n\n");
  }

  begin() {
    this.settled = false;
    this.#texts = [];
    this.#growing = null;
    this.#reply.replaceChildren();
    this.#reply.ariaBusy = true;
  }

  say(text) {
    if (!text) return;
    if (!this.#growing) {
      this.#texts.push((this.#growing = new Prose()));
      this.#reply.append(this.#growing.node);
    }
    this.#growing.append(text);
  }

  replaceText(text) {
    for (const prose of this.#texts.splice(0)) prose.node.remove();
    this.#growing = null;
    this.say(text);
  }

  addCard(card) {
    this.#finishText();
    this.#reply.append(card.node);
  }

  end(status) {
    this.#finishText();
    this.#reply.ariaBusy = false;
    if (status !== "completed" && status !== "cancelled") return;
    const isEmpty = !this.#reply.hasChildNodes();
    const remark = status === "cancelled" ? "Stopped" : isEmpty && "The reply was empty.";
    this.#reply.append(
      element(
        "footer",
        {},
        this.text && copyButton("Copy reply", () => this.text),
        remark && element("span", {}, remark),
      ),
    );
  }

  fail(message, label, onclick) {
    this.end("failed");
    const parts = [element("p", {}, message), element("button", { onclick }, label)];
    this.#reply.append(element("div", { className: "problem" }, ...parts));
  }

  #finishText() {
    this.#growing?.finish();
    this.#growing = null;
  }
}

function asked({ text, files }) {
  const chips = files.map((file) => fileChip(file.name));
  return element(
    "div",
    { className: "asked" },
    element("h2", { className: "unseen" }, "You"),
    chips.length > 0 && element("ul", { className: "files" }, ...chips),
    text && element("p", { className: "verbatim", dir: "auto" }, text),
  );
}
