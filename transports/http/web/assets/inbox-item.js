// Shows one request in the inbox, sends the answer, and says what became of it.

import * as api from "./api.js";
import { caller } from "./caller.js";
import { element, icon } from "./dom.js";
import { answerButtons, argumentsText, statusOf } from "./tool-card.js";
import { REPEAT, callName, duration, moment, outcomeOf, revealed } from "./wording.js";

/** Of a call that was approved, by its status. */
const FATES = {
  pending: "The call has yet to run.",
  running: "The call is running.",
  success: "The call has run.",
  error: "The call then failed.",
  unknown: "The call was cut off, and may have taken effect.",
};

export class InboxItem {
  #request;
  #onAnswered;
  #isOpen = true;
  #isSending = false;
  /** Whether the server can have nothing more to tell. */
  #isFinal = false;
  #lateness = "";
  #times = element("span", {});
  #reason = element("input", { ariaLabel: "Reason", placeholder: "Reason (optional)" });
  #outcome = element("p", { className: "outcome", role: "status", tabIndex: -1 });
  #question;

  constructor(request, onAnswered) {
    this.#request = request;
    this.#onAnswered = onAnswered;
    const name = callName(request.name, request.agent);
    const owner = request.owner === caller.owner ? "you" : revealed(request.owner);
    const through = request.agent_name && ` at ${revealed(request.agent_name)}`;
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
        element("p", {}, "Asked by ", element("bdi", {}, owner), through, " ", this.#times),
      ),
      request.is_repeat && element("p", { className: "repeat" }, REPEAT),
      element("pre", {}, argumentsText(request.arguments)),
      this.#question,
      this.#outcome,
    );
  }

  /** `isWaiting` is whether the server still lists the request. */
  update(isWaiting) {
    const { created_at, expires_at } = this.#request;
    const left = expires_at ? Date.parse(expires_at) - Date.now() : Infinity;
    if (!isWaiting && !this.#isFinal && !this.#isSending) this.#showFate().catch(() => {});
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
      this.#isFinal = !approve;
    } catch (error) {
      if (error.code === "already_decided") this.#lateness = "Too late. ";
      this.#say(error.message, "problem");
      await this.#showFate().catch(() => {});
    } finally {
      this.#isSending = this.#question.ariaBusy = false;
    }
    this.#onAnswered();
  }

  /** The request may have been settled by anybody, or by an answer whose reply was lost. */
  async #showFate() {
    const state = await api.approval(this.#request.id).catch((error) => {
      if (error.code !== "not_found") throw error;
    });
    if (this.#isFinal || (state && !state.outcome)) return;
    const status = state?.outcome === "approved" && statusOf(state);
    this.#isFinal = status !== "pending" && status !== "running";
    if (!state) return this.#close("This request no longer exists.", "problem");
    const isOwn = state.by === caller.owner && !this.#lateness;
    const outcome = isOwn ? `You ${state.outcome} this` : outcomeOf(state, caller.owner);
    const isProblem = this.#lateness || status === "error" || status === "unknown";
    this.#close(`${this.#lateness}${outcome}. ${FATES[status] ?? ""}`, isProblem ? "problem" : "");
  }

  #close(message, tone) {
    if (!this.#isOpen) return this.#say(message, tone);
    const hadFocus = this.#question.contains(document.activeElement);
    this.#isOpen = false;
    // As tall as what it replaces, so that the requests below stay where they are.
    this.#outcome.style.minHeight = `${this.#question.offsetHeight}px`;
    this.#question.remove();
    this.#say(message, tone);
    if (hadFocus) this.#outcome.focus();
  }

  #say(message, tone = "") {
    if (this.#outcome.textContent !== message) this.#outcome.textContent = message;
    this.#outcome.dataset.tone = tone;
  }
}
