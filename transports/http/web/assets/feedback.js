// The thumbs under a reply, and the comment that may go with one.

import { element, titledButton } from "./dom.js";
import { announce, showError } from "./notices.js";
import { asksToSend, fitToText } from "./typing.js";

const LONGEST_COMMENT = 2000;
const PROMPTS = { up: "What was good?", down: "What was wrong?" };

export class Feedback {
  #save;
  /** What the server has: null, or a `rating` and a `comment`. */
  #given = null;
  /** Requests go one after another, so that the last click is the one that holds. */
  #saving = Promise.resolve();
  #unsaved = 0;
  #thumbs = {
    up: titledButton("thumb", "Good reply", (event) => this.#press("up", event)),
    down: titledButton("thumb", "Bad reply", (event) => this.#press("down", event)),
  };
  buttons = element("span", { className: "thumbs" }, this.#thumbs.up, this.#thumbs.down);
  /** Holds the form for a comment, or else the comment. */
  node = element("div", { className: "comment" });

  /** `save` takes the feedback, or null to take it back. */
  constructor(save) {
    this.#save = save;
    this.#draw(null);
  }

  /** Takes what is stored, unless the reader is changing it. */
  show(given = null) {
    if (this.#unsaved || this.node.querySelector("form")) return;
    if (JSON.stringify(given) !== JSON.stringify(this.#given)) this.#draw((this.#given = given));
  }

  #draw(given) {
    for (const [rating, thumb] of Object.entries(this.#thumbs)) {
      thumb.ariaPressed = String(rating === given?.rating);
    }
    const quote = given?.comment && element("q", { className: "verbatim", dir: "auto" }, given.comment);
    this.node.replaceChildren(...(quote ? [quote] : []));
  }

  #press(rating, event) {
    if (event.detail > 1) return;
    const given = this.#thumbs[rating].ariaPressed === "true" ? null : { rating, comment: "" };
    const typed = this.node.querySelector("textarea")?.value ?? this.#given?.comment ?? "";
    this.#draw(given);
    if (given) this.#askForComment(rating, typed);
    this.#send(given).catch((error) => {
      this.#draw(this.#given);
      showError(`Your rating was not saved. ${error.message}`);
    });
  }

  #askForComment(rating, value) {
    const placeholder = `${PROMPTS[rating]} (optional)`;
    const box = element("textarea", { value, placeholder, ariaLabel: "Comment", dir: "auto" });
    Object.assign(box, { rows: 1, maxLength: LONGEST_COMMENT, oninput: () => fitToText(box) });
    const close = (comment) => {
      this.#draw({ rating, comment });
      this.#thumbs[rating].focus();
    };
    const skip = element("button", { type: "button", onclick: () => close("") }, "Skip");
    const send = element("button", { className: "primary" }, "Send comment");
    const buttons = element("div", { className: "actions" }, skip, send);
    const form = element("form", { className: "editor" }, box, buttons);
    form.onsubmit = async (event) => {
      event.preventDefault();
      const comment = box.value.trim();
      try {
        await this.#send({ rating, comment });
      } catch (error) {
        return showError(`Your comment was not saved. ${error.message}`);
      }
      if (form.isConnected) close(comment);
      announce("Thank you. Your feedback is saved.");
    };
    form.onkeydown = (event) => {
      if (event.key === "Escape" && !event.isComposing) {
        event.stopPropagation();
        close("");
      } else if (event.target === box && asksToSend(event)) {
        form.onsubmit(event);
      }
    };
    this.node.replaceChildren(form);
    fitToText(box);
    box.focus();
    form.scrollIntoView({ block: "nearest" });
  }

  async #send(given) {
    this.#unsaved++;
    const saved = this.#saving.then(() => this.#save(given));
    this.#saving = saved.catch(() => {});
    try {
      await saved;
      this.#given = given;
    } finally {
      this.#unsaved--;
    }
  }
}
