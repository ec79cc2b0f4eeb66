// Shows what the model thought before one reply, as plain text in a fold.

import { element, icon } from "./dom.js";

export class Reasoning {
  source = "";
  #label = element("span", {}, "Thinking…");
  #text = element("p", { className: "verbatim", dir: "auto" });
  node = element(
    "details",
    { className: "reasoning" },
    element("summary", {}, this.#label, icon("chevron")),
    this.#text,
  );

  append(text) {
    this.source += text;
    this.#text.append(text);
  }

  finish() {
    this.#label.textContent = "Reasoning";
    this.#text.normalize();
  }
}
