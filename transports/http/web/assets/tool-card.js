// Shows one tool call: its arguments, its result, and the request for approval with its decision.

import { element, icon } from "./dom.js";
import { highlight } from "./markdown.js";
import {
  REPEAT,
  callName,
  elapsed,
  moment,
  outcomeOf,
  revealed,
  waitOf,
  waitingFor,
} from "./wording.js";

const LABELS = {
  running: "Running",
  asking: "Needs approval",
  pending: "Waiting",
  success: "Done",
  error: "Failed",
  unknown: "Outcome unknown",
  denied: "Denied",
  expired: "Expired",
  withdrawn: "Withdrawn",
};

export class ToolCard {
  /** What became of the request for approval, if there was one. */
  decision = null;
  #name;
  #actions;
  #preview = element("span", { className: "preview" });
  #state = element("span", { className: "state" });
  #took = element("span", { className: "took" });
  #wait = element("p", { className: "wait" });
  #arguments = element("pre", {});
  #result = element("pre", { tabIndex: 0 });
  #outcome = element("div", { hidden: true }, caption("Result"), this.#result);
  #details;
  #question = element("div", { className: "question", role: "group" });
  #decided = element("p", { className: "decision" });
  #bar = element("progress", {});
  #report = element("span", { dir: "auto" });
  #progress = element("div", { className: "tool-progress" }, this.#bar, this.#report);

  /**
   * `actions` has `answer(approve)` and `withdraw()`. `agent` is the child agent that made the
   * call, if it has come up for approval.
   */
  constructor(name, actions, agent) {
    this.#name = callName(name, agent);
    const title = element("code", {}, this.#name);
    const line = [icon("tool"), title, this.#preview, this.#took, this.#state, icon("chevron")];
    this.#details = element(
      "details",
      {},
      element("summary", {}, ...line),
      element("div", {}, caption("Arguments"), this.#arguments),
      this.#outcome,
    );
    this.#actions = actions;
    this.#question.ariaLabel = `Approval of ${this.#name}`;
    this.node = element("div", { className: "tool" }, this.#details);
  }

  get isAsking() {
    return this.node.dataset.status === "asking";
  }

  setArguments(values) {
    this.#arguments.replaceChildren(argumentsText(values));
    const pairs = Object.entries(values).map(([key, value]) => `${key}: ${JSON.stringify(value)}`);
    this.#preview.textContent = revealed(pairs.join(", ").slice(0, 200));
  }

  /** Without `can_answer`, the reader may only withdraw the request. */
  ask({ can_answer, approvers, expires_at, is_repeat }) {
    if (this.isAsking) return;
    const text = can_answer ? "This runs only if you approve." : waitingFor(approvers);
    const expiry = expires_at && ` Expires ${moment(expires_at)}.`;
    const withdraw = (event) => event.detail < 2 && this.#actions.withdraw();
    this.#question.replaceChildren(
      element("p", {}, is_repeat && element("strong", {}, `${REPEAT} `), text, expiry),
      ...(can_answer
        ? answerButtons(this.#actions.answer)
        : [element("button", { onclick: withdraw }, "Withdraw")]),
    );
    this.setStatus("asking");
  }

  /** Takes one of a run's `waiting_for`, or a `tool_call_paused`. */
  setWait(wait) {
    this.setStatus("pending");
    if (wait.kind !== "event" && wait.kind !== "timer") return;
    this.#wait.textContent = waitOf({ name: this.#name, ...wait });
    this.node.append(this.#wait);
  }

  /** Takes a stored call, or a `tool_call_end`. A workflow's step says how long it ran. */
  setOutcome(call) {
    this.setStatus(statusOf(call), call.result);
    if (call.duration_ms !== undefined) this.#took.textContent = elapsed(call.duration_ms);
  }

  /** Without a `total`, the bar only shows that work goes on. */
  setProgress({ progress, total, message }) {
    if (this.node.dataset.status !== "running") return;
    if (total) this.#bar.value = Math.min(Math.max(progress / total, 0), 1);
    else this.#bar.removeAttribute("value");
    this.#bar.ariaLabel = `Progress of ${this.#name}`;
    const share = total ? `${Math.round(100 * this.#bar.value)}% ` : "";
    this.#report.textContent = share + revealed(message) || `${progress} done`;
    if (!this.#progress.parentNode) this.#details.after(this.#progress);
  }

  /** Keeps the work of the agent that was called in sight, below the summary. */
  nest(node) {
    this.#details.after(node);
  }

  setDecision(decision = null, reader) {
    if (JSON.stringify(decision) === JSON.stringify(this.decision)) return;
    this.decision = decision;
    if (!decision) return this.#decided.remove();
    const { at, reason } = decision;
    this.#decided.replaceChildren(
      element("bdi", {}, outcomeOf(decision, reader)),
      // An answer that an earlier release stored has no time.
      Date.parse(at) > 0 ? element("time", { dateTime: at }, ` · ${moment(at)}`) : "",
      reason ? element("q", { className: "verbatim", dir: "auto" }, reason) : "",
    );
    this.node.append(this.#decided);
  }

  setStatus(status, result = null) {
    // The API reports a call that was not allowed as an error. Its decision says more, once read.
    if (this.decision && this.decision.outcome !== "approved") status = this.decision.outcome;
    else if (!this.decision && status === "error" && result?.startsWith("Denied: the user "))
      status = "denied";
    const before = this.node.dataset.status;
    this.#outcome.hidden = result === null;
    if (this.#result.textContent !== result) this.#result.textContent = result;
    if (status === before) return;
    this.node.dataset.status = status;
    this.#progress.remove();
    this.#wait.remove();
    this.#state.textContent = LABELS[status];
    if (status === "asking" || before === "asking") this.#details.open = status === "asking";
    if (this.#question.contains(document.activeElement)) this.#details.firstChild.focus();
    if (status === "asking") this.node.append(this.#question);
    else this.#question.remove();
  }
}

export function statusOf({ status, outcome_unknown }) {
  return outcome_unknown ? "unknown" : status;
}

export function argumentsText(values) {
  return highlight(revealed(JSON.stringify(values, null, 2)), "json");
}

export function answerButtons(onAnswer) {
  // The second click of a double click could land on the next card, which has moved up.
  const answer = (approve) => (event) => event.detail < 2 && onAnswer(approve);
  return [
    element("button", { onclick: answer(false) }, "Deny"),
    element("button", { className: "primary", onclick: answer(true) }, "Approve"),
  ];
}

function caption(text) {
  return element("p", { className: "caption" }, text);
}
