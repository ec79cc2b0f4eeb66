// Shows one turn: the user's message, the reply's text and tool cards in order, and how it ended.

import { copyButton } from "./clipboard.js";
import { element, icon, iconButton, titledButton } from "./dom.js";
import { Feedback } from "./feedback.js";
import { fileList } from "./files.js";
import { renderMarkdown } from "./markdown.js";
import { Prose } from "./prose.js";
import { Reasoning } from "./reasoning.js";
import { sourcesFold } from "./sources.js";
import { PERSON, SUMMARISED } from "./wording.js";

/** Why a reply is no whole answer, by its finish reason. */
const SHORTFALLS = {
  length: "This reply was cut off at the length limit.",
  refusal: "This was refused, by the model or by a content rule.",
};

export class Turn {
  /** Whether what is shown is final, so that the stored turn need not be drawn again. */
  settled = false;
  /** Known once the stored turn has been read. */
  runId;
  #reply = element("div", { className: "reply" });
  #spend = element("span", { className: "spend" });
  #summary = null;
  #texts = [];
  #folds = [];
  /** The text and the reasoning since the last card. */
  #growing = null;
  #thinking = null;
  #agent;
  /** Undefined until the server has named one. */
  #speaker;
  #actions;
  #feedback;

  /**
   * A turn that goes on after an approval has no `question`.
   * `actions` has `regenerate()`, `rate(feedback)` and `file(id)`.
   */
  constructor(agent, question, actions) {
    this.question = question;
    this.#actions = actions;
    this.#feedback = new Feedback(actions.rate);
    this.#agent = agent;
    this.node = element(
      "article",
      { className: "turn" },
      question?.node,
      element("h2", { className: "unseen" }, agent),
      this.#reply,
    );
  }

  get text() {
    return this.#texts.map((prose) => prose.source.replace(/^\n\n/, "")).join("\n\n");
  }

  get spoken() {
    return this.#reply.innerText;
  }

  begin() {
    this.settled = false;
    this.#speaker = undefined;
    this.#texts = [];
    this.#folds = [];
    this.#growing = this.#thinking = null;
    this.#reply.replaceChildren();
    this.#reply.ariaBusy = true;
  }

  say(text) {
    if (!text) return;
    if (!this.#growing) {
      this.#thinking?.finish();
      this.#texts.push((this.#growing = new Prose()));
      this.#reply.append(this.#growing.node);
    }
    this.#growing.append(text);
  }

  think(text) {
    if (!text) return;
    if (!this.#thinking) {
      this.#folds.push((this.#thinking = new Reasoning()));
      this.#reply.insertBefore(this.#thinking.node, this.#growing?.node ?? null);
    }
    this.#thinking.append(text);
  }

  /** Replaces all the text and reasoning. What still holds keeps its place among the cards. */
  reset(text, reasoning) {
    this.#finishText();
    this.think(keepMatching(this.#folds, reasoning));
    this.say(keepMatching(this.#texts, text));
  }

  /** Names the agent that speaks first, unless it is the one that the page is named for. */
  openWith(agent) {
    if (!agent || this.#reply.querySelector(":scope > .speaker:first-child")) return;
    this.#speaker ??= agent;
    if (agent !== this.#agent) this.#reply.prepend(element("p", { className: "speaker" }, agent));
  }

  /** Names the agent that speaks from here on. */
  giveFloor(agent) {
    if (!agent || agent === this.#speaker) return;
    this.#speaker = agent;
    this.#finishText();
    this.#reply.append(element("p", { className: "speaker" }, agent));
  }

  addCard(card) {
    this.#finishText();
    this.#reply.append(card.node);
  }

  /** What a person has typed is no Markdown, and no reply to regenerate or rate. */
  showPerson(text) {
    this.node.classList.add("person");
    this.node.querySelector(":scope > h2")?.remove();
    this.settled = true;
    this.#reply.replaceChildren(
      element("h2", { className: "speaker" }, icon("person"), PERSON),
      element("p", { className: "verbatim", dir: "auto" }, text),
    );
    this.#reply.ariaBusy = false;
  }

  /** Takes a `stream_end`, or a turn's last stored message. */
  end({ status, finish_reason, sources = [], files = [], taken_over }) {
    this.#finishText();
    this.#reply.ariaBusy = false;
    if (files.length) this.#reply.append(fileList(files, this.#actions.file));
    if ((taken_over && !this.text) || this.node.matches(".person")) return;
    if (status !== "completed" && status !== "cancelled") {
      return sources.length && this.#reply.append(sourcesFold(sources));
    }
    const shortfall = SHORTFALLS[finish_reason];
    if (shortfall) this.#reply.append(element("p", { className: "shortfall" }, shortfall));
    const isEmpty = !this.#reply.querySelector(":scope > :not(.reasoning, .speaker)");
    const stopped = taken_over ? "A person took over" : "Stopped";
    const remark = status === "cancelled" ? stopped : isEmpty && "The reply was empty.";
    if (sources.length) this.#reply.append(sourcesFold(sources));
    this.#reply.append(
      element(
        "footer",
        {},
        this.text && copyButton("Copy reply", () => this.text),
        this.#feedback.buttons,
        titledButton("again", "Regenerate reply", this.#actions.regenerate),
        remark && element("span", {}, remark),
      ),
    );
    this.#reply.after(this.#feedback.node);
  }

  showFeedback(given) {
    this.#feedback.show(given);
  }

  /** With `inspect`, a button beside it shows what the model was sent. */
  showSpend(text, inspect) {
    if (!text || this.#reply.contains(this.#spend)) return;
    this.#spend.textContent = text;
    const footer = this.#reply.querySelector(":scope > footer");
    (footer ?? this.#reply.appendChild(element("footer", {}))).append(this.#spend);
    if (inspect) this.#spend.after(iconButton("inspect", "Inspect this turn", inspect));
  }

  /** Says which earlier message this turn answers, since others have come in between. */
  showSubject(text) {
    if (this.node.querySelector(":scope > .subject")) return;
    const quoted = text && element("q", { dir: "auto" }, text);
    this.node.prepend(element("p", { className: "subject" }, "About your earlier message ", quoted));
  }

  /** What the model sees of the older turns from here on. */
  showSummary(text) {
    if (this.#summary) return;
    this.#summary = this.node.appendChild(
      element(
        "details",
        { className: "summarised" },
        element("summary", {}, SUMMARISED, icon("chevron")),
        element("p", {}, "The agent goes on from this summary and the latest messages."),
        element("div", { className: "prose" }, renderMarkdown(text)),
      ),
    );
  }

  /** Without a `label`, there is no button. */
  fail({ error: message, sources, files }, label, onclick) {
    this.end({ status: "failed", sources, files });
    const parts = [element("p", {}, message), label && element("button", { onclick }, label)];
    this.#reply.append(element("div", { className: "problem" }, ...parts));
  }

  #finishText() {
    this.#growing?.finish();
    this.#thinking?.finish();
    this.#growing = this.#thinking = null;
  }
}

/** Keeps the pieces with which `whole` begins, removes the others, and gives the rest of it. */
function keepMatching(pieces, whole) {
  let kept = 0;
  let offset = 0;
  while (kept < pieces.length && whole.startsWith(pieces[kept].source, offset)) {
    offset += pieces[kept++].source.length;
  }
  for (const piece of pieces.splice(kept)) piece.node.remove();
  return whole.slice(offset);
}
