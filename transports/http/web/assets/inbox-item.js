// Shows one request in the inbox, sends the answer, and says what became of it.

import * as api from "./api.js";
import { element, icon } from "./dom.js";
import { answerButtons, argumentsText } from "./tool-card.js";
import { callName, duration, moment, revealed } from "./wording.js";

export class InboxItem {
  #request;
  #onAnswered;
  #isOpen = true;
  #isSending = false;
  #times = element("span", {});
  #reason = element("input", { ariaLabel: "Reason", placeholder: "Reason (optional)" });
  #outcome = element("p", { className: "outcome", role: "status", tabIndex: -1 });
  #question;

  constructor(request, onAnswered) {
    this.#request = request;
    this.#onAnswered = onAnswered;
    const [name, owner] = [callName(request.name, request.agent), revealed(request.owner)];
    this.#reason.autocomplete = "off";
    this.#reason.dir = "auto";
    this.#times.title = `Asked ${moment(request.created_at)}`;
    if (request.expires_at) this.#times.title += `, expires ${moment(request.expires_at)}`;
    this.#question = element(
      "div",
      { className: "question", role: "group", ariaLabel: `Approval of ${name} for ${owner}` },
      this.#reason,
      ...answerButtons((approve) => this.#answer(approve)),
    );
    this.node = element(
      "li",
      { className: "tool", tabIndex: -1 },
      element(
        "header",
        {},
        element("h3", {}, icon("tool"), element("code", {}, name)),
        element("p", {}, "Asked by ", element("bdi", {}, owner), " ", this.#times),
      ),
      element("pre", {}, argumentsText(request.arguments)),
      this.#question,
      this.#outcome,
    );
  }

  /** `isWaiting` is whether the server still lists the request. */
  update(isWaiting) {
    const { created_at, expires_at } = this.#request;
    const left = expires_at ? Date.parse(expires_at) - Date.now() : Infinity;
    if (!isWaiting && this.#isOpen && !this.#isSending) {
      const gone = "Somebody else answered this first, or it was withdrawn.";
      this.#close(left > 0 ? gone : "This request has expired.");
    }
    const age = Date.now() - Date.parse(created_at);
    const asked = age < 60_000 ? "just now" : `${duration(age)} ago`;
    const expires = this.#isOpen && expires_at ? ` · expires in ${duration(left)}` : "";
    this.#times.textContent = asked + expires;
  }

  async #answer(approve) {
    if (this.#isSending) return;
    this.#isSending = this.#question.ariaBusy = true;
    try {
      await api.decide(this.#request.id, approve, this.#reason.value.trim());
      this.#close(approve ? "You approved this." : "You denied this.");
    } catch (error) {
      if (error.code === "already_decided") this.#close(`Too late. ${error.message}`, "problem");
      else if (error.code === "not_found") this.#close("This request no longer exists.", "problem");
      else this.#say(error.message, "problem");
    } finally {
      this.#isSending = this.#question.ariaBusy = false;
    }
    this.#onAnswered();
  }

  #close(message, tone) {
    const hadFocus = this.#question.contains(document.activeElement);
    this.#isOpen = false;
    // As tall as what it replaces, so that the requests below stay where they are.
    this.#outcome.style.minHeight = `${this.#question.offsetHeight}px`;
    this.#question.remove();
    this.#say(message, tone);
    if (hadFocus) this.#outcome.focus();
  }

  #say(message, tone = "") {
    this.#outcome.textContent = message;
    this.#outcome.dataset.tone = tone;
  }
}
