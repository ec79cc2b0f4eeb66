// Shows one tool call: its arguments, its result and, while it waits for a person, the question.

import { element, icon } from "./dom.js";
import { highlight } from "./markdown.js";

const LABELS = {
  running: "Running",
  asking: "Needs approval",
  pending: "Waiting",
  success: "Done",
  error: "Failed",
  unknown: "Outcome unknown",
  denied: "Denied",
};
// What is invisible, or reorders the text around it, could disguise what is being approved.
const DECEPTIVE = /[\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\x7f-\x9f]/gu;

export class ToolCard {
  #name;
  #preview = element("span", { className: "preview" });
  #state = element("span", { className: "state" });
  #arguments = element("pre", {});
  #result = element("pre", { tabIndex: 0 });
  #outcome = element("div", { hidden: true }, caption("Result"), this.#result);
  #details;
  #question;

  constructor(name, onAnswer) {
    this.#name = revealed(name);
    const title = element("code", {}, this.#name);
    this.#details = element(
      "details",
      {},
      element("summary", {}, icon("tool"), title, this.#preview, this.#state, icon("chevron")),
      element("div", {}, caption("Arguments"), this.#arguments),
      this.#outcome,
    );
    // The second click of a double click could land on the next card, which has moved up.
    const answer = (approve) => (event) => event.detail < 2 && onAnswer(approve);
    this.#question = element(
      "div",
      { className: "question", role: "group", ariaLabel: `Approval of ${this.#name}` },
      element("p", {}, "This runs only if you approve."),
      element("button", { onclick: answer(false) }, "Deny"),
      element("button", { className: "primary", onclick: answer(true) }, "Approve"),
    );
    this.node = element("div", { className: "tool" }, this.#details);
  }

  setArguments(values) {
    const text = revealed(JSON.stringify(values, null, 2));
    if (text === this.#arguments.textContent) return;
    this.#arguments.replaceChildren(highlight(text, "json"));
    const pairs = Object.entries(values).map(([key, value]) => `${key}: ${JSON.stringify(value)}`);
    this.#preview.textContent = revealed(pairs.join(", ").slice(0, 200));
  }

  setStatus(status, result = null) {
    // The API reports a denial as an error, with this result.
    if (status === "error" && result?.startsWith("Denied: the user ")) status = "denied";
    const before = this.node.dataset.status;
    if (status === before) return;
    this.node.dataset.status = status;
    this.#state.textContent = LABELS[status];
    this.#outcome.hidden = result === null;
    this.#result.textContent = result;
    if (status === "asking" || before === "asking") this.#details.open = status === "asking";
    if (status === "asking") this.node.append(this.#question);
    else this.#question.remove();
  }
}

function caption(text) {
  return element("p", { className: "caption" }, text);
}

function revealed(text) {
  const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(DECEPTIVE, (found) => found.split("").map(escaped).join(""));
}
