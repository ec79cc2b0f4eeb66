// Keeps the turns on the page in step with a stored conversation and with a live turn's events.

import { parseJson } from "./api.js";
import { caller } from "./caller.js";
import { playChildEvent, showChild } from "./child-work.js";
import { element, icon } from "./dom.js";
import { Earlier } from "./earlier.js";
import { announce } from "./notices.js";
import { Question } from "./question.js";
import { keepingInPlace } from "./scroll.js";
import { ToolCard } from "./tool-card.js";
import { Turn } from "./turn.js";
import { newKey } from "./typing.js";
import { SUMMARISED, outcomeOf, plainly, spendOf, waitingFor } from "./wording.js";

const TAKEOVERS = {
  requested: "Waiting for a person to join. You can go on writing.",
  active: "A person has joined, and will answer you.",
};
const UNNAMED_WAIT = "Your request is being handled. The answer will appear here.";
export const OPEN = ["running", "queued"];

export class Thread {
  #list = element("div", {});
  #earlier = new Earlier(() => this.#showEarlier());
  #remark = element("p", { className: "remark", hidden: true });
  #takeover = element("p", { className: "takeover", hidden: true });
  /** Stands in for the card of a call that waits, if the caller is not shown tools. */
  #unnamedWait = element("p", { className: "unnamed-wait", hidden: true }, UNNAMED_WAIT);
  #notes = [this.#unnamedWait, this.#remark, this.#takeover];
  node = element("div", {}, this.#earlier.node, this.#list, ...this.#notes);
  /** What names the page before the first turn shown, if there is one. */
  #before;
  #turns = new Map();
  /** By call id. A card stays where its call was made, although a later turn may run it. */
  #cards = new Map();
  #agent;
  #actions;
  /** Whether the server has named an agent, as it does in a team. */
  isTeam = false;
  /** `requested`, `active`, or null while no person is concerned. */
  takeover = null;

  /**
   * `actions` has `answer(callId, approve)`, `withdraw(callId)`, `resume(runId, otherwise)`,
   * `resend(turnId)`, `goOn(turnId)`, `inspect(turnId)`, `readEarlier(before)`,
   * `rate(turnId, feedback)` and those of a `Question`.
   */
  constructor(agent, actions) {
    this.#agent = agent;
    this.#actions = actions;
  }

  /** Shows the last page of `GET /sessions/{id}`, leaving alone what is already right. */
  show(page) {
    const stored = storedTurns(page.messages);
    this.#showTakeover(page.takeover);
    this.#unnamedWait.hidden = !page.waiting_for?.some((wait) => !wait.name);
    this.isTeam ||= page.messages.some((message) => message.agent);
    const ids = new Set(stored.map((record) => record.id));
    // If the page's first turn is shown already, what stands above it is its past.
    const first = page.earlier && this.#turns.get(stored[0]?.id)?.node;
    const previous = first?.previousSibling;
    for (const [id, { node }] of this.#turns) {
      const isPast = first && first.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_PRECEDING;
      if (isPast || ids.has(id)) continue;
      node.remove();
      this.#turns.delete(id);
    }
    this.#place(stored, previous, page);
    if (!previous) this.#offerEarlier(page.earlier);
  }

  async #showEarlier() {
    const before = this.#before;
    const page = await this.#actions.readEarlier(before);
    if (before !== this.#before) return;
    keepingInPlace(this.#list.firstChild.lastChild, () => {
      this.#place(storedTurns(page.messages), null, page);
      this.#offerEarlier(page.earlier);
    });
  }

  #offerEarlier(before) {
    this.#before = before;
    this.#earlier.isOffered = Boolean(before);
  }

  /** Puts the turns after the node `previous`, or else at the top. */
  #place(stored, previous, { pending_approvals, waiting_for = [] }) {
    const byId = (calls) => new Map(calls.map((call) => [call.tool_call_id, call]));
    const [asking, waiting] = [byId(pending_approvals), byId(waiting_for)];
    for (const [index, record] of stored.entries()) {
      const turn = this.#turn(record.id, record.question);
      turn.runId = record.runId;
      const before = stored.slice(0, index).findLast((each) => !isSilent(each));
      const isLate = before && !record.question && !record.isPerson && before.runId !== record.runId;
      if (isLate) turn.showSubject(this.questionOf(record.runId)?.text);
      const place = previous ? previous.nextSibling : this.#list.firstChild;
      if (place !== turn.node) this.#list.insertBefore(turn.node, place);
      if (!turn.settled) this.#draw(turn, record, asking.size > 0);
      turn.openWith(record.replies[0].agent);
      turn.showFeedback(record.feedback);
      // A turn that resumes a failed one has its sources too.
      if (before?.error && before.runId === record.runId && record.sources) {
        this.#turns.get(before.id).node.querySelector(".sources")?.remove();
      }
      const inspect = caller.may_inspect && (() => this.#actions.inspect(record.id));
      if (!OPEN.includes(record.status)) turn.showSpend(record.spend, inspect);
      turn.question?.showVersions(record.question?.versions);
      if (record.question?.isLeftOut) turn.question.showLeftOut();
      if (record.summary) turn.showSummary(record.summary.text);
      previous = turn.node;
    }
    for (const call of stored.flatMap((record) => record.calls)) {
      const card = this.#cards.get(call.id);
      if (!card) continue;
      if (card.isAsking && call.decision) {
        announce(`${call.name}: ${outcomeOf(call.decision, caller.owner)}.`);
      }
      card.setDecision(call.decision, caller.owner);
      if (call.child) showChild(card, call.child);
      if (asking.has(call.id)) card.ask(asking.get(call.id));
      else if (waiting.has(call.id)) card.setWait(waiting.get(call.id));
      else card.setOutcome(call);
    }
  }

  get lastTurnId() {
    return this.#idOf(this.#list.lastChild);
  }

  /** Shows a line under the last turn, until it is given none. */
  remark(text) {
    Object.assign(this.#remark, { textContent: text, hidden: !text });
    if (text) announce(text);
  }

  #showTakeover(status = null) {
    if (status === this.takeover) return;
    this.takeover = status;
    const text = TAKEOVERS[status];
    announce(text || "The agent answers again.");
    this.#takeover.replaceChildren(...(text ? [icon("person"), text] : []));
    this.#takeover.hidden = !text;
    this.node.classList.toggle("taken-over", status === "active");
  }

  has(turnId) {
    return this.#turns.has(turnId);
  }

  questionOf(turnId) {
    return this.#turns.get(turnId)?.question;
  }

  /** Takes the messages of one turn, and names the agent that speaks first in it. */
  showSpeaker(turnId, messages) {
    this.#turns.get(turnId)?.openWith(messages.find((message) => message.id === turnId)?.agent);
  }

  /** The first paragraph of a turn that has one of the words, or else the turn. */
  placeOf(turnId, words) {
    const turn = this.#turns.get(turnId)?.node;
    const parts = turn?.querySelectorAll(".asked p, .prose :is(p, li, tr, pre, h1, h2, h3)") ?? [];
    const has = (part) => words.some((word) => part.textContent.toLowerCase().includes(word));
    return [...parts].find(has) ?? turn;
  }

  /** Removes a turn and all after it. */
  cutAt(turnId) {
    const first = this.#turns.get(turnId)?.node;
    while (first?.nextSibling) first.nextSibling.remove();
    first?.remove();
    for (const [id, { node }] of this.#turns) if (!node.parentNode) this.#turns.delete(id);
  }

  decisionOf(callId) {
    return this.#cards.get(callId)?.decision;
  }

  /** Begins a live turn, and gives the function that takes its events. */
  play(turnId, question) {
    const turn = this.#turn(turnId, question);
    const argumentText = new Map();
    let exact = true;
    let isModelBusy = false;
    turn.begin();
    return (name, data) => {
      const card = this.#cards.get(data.tool_call_id);
      if (isModelBusy) this.remark("");
      isModelBusy = name === "model_busy";
      switch (name) {
        case "model_busy":
          return this.remark(data.message);
        case "message_delta":
          return data.by_person ? turn.showPerson(data.delta) : turn.say(data.delta);
        case "reasoning_delta":
          return turn.think(data.delta);
        case "tool_call_start":
          return this.#card(turn, data.tool_call_id, data).setStatus("running");
        case "tool_call_args": {
          const text = (argumentText.get(card) ?? "") + data.args_delta;
          argumentText.set(card, text);
          return showIfWhole(card, text);
        }
        case "tool_call_progress":
          return card?.setProgress(data);
        case "tool_call_paused":
          return card?.setWait(data);
        case "child_event":
          return playChildEvent(this.#cards.get(data.path[0]), data);
        case "handoff":
          return turn.giveFloor(data.agent);
        case "tool_call_end":
          return card?.setOutcome(data);
        case "approval_required":
          card.setArguments(data.arguments);
          card.ask(data);
          if (!data.can_answer) return announce(`${turn.text} ${waitingFor(data.approvers)}`);
          return announce(`${turn.text} ${data.name} needs your approval.`);
        case "summarised":
          return announce(SUMMARISED);
        case "reset":
          exact = false;
          return turn.reset(data.content, data.reasoning);
        case "stream_end":
          turn.end(data);
          turn.settled = exact;
          if (data.status === "suspended" || data.taken_over) return;
          return announce(data.status === "cancelled" ? "Stopped." : turn.spoken);
        case "error":
          turn.end({ status: "failed" });
          return announce(plainly(data.message));
      }
    };
  }

  #idOf(node) {
    return [...this.#turns].find(([, turn]) => turn.node === node)?.[0];
  }

  /** A turn that went on after an approval is part of the reply to an earlier message. */
  async #regenerate(turnId) {
    const runId = this.#turns.get(turnId).runId ?? turnId;
    while (!this.questionOf(runId) && this.#before) {
      const before = this.#before;
      await this.#earlier.press();
      if (before === this.#before) return;
    }
    if (this.questionOf(runId)) this.#actions.replace(runId, "", newKey());
  }

  #turn(id, question) {
    if (!this.#turns.has(id)) {
      const asked = question && new Question(id, question, this.#actions);
      const actions = {
        regenerate: () => this.#regenerate(id),
        rate: (feedback) => this.#actions.rate(id, feedback),
        file: this.#actions.file,
      };
      this.#turns.set(id, new Turn(this.#agent, asked, actions));
      this.#list.append(this.#turns.get(id).node);
    }
    return this.#turns.get(id);
  }

  #card(turn, id, { name, agent }) {
    if (!this.node.contains(this.#cards.get(id)?.node ?? null)) {
      const answer = (approve) => this.#actions.answer(id, approve);
      const withdraw = () => this.#actions.withdraw(id);
      this.#cards.set(id, new ToolCard(name, { answer, withdraw }, agent));
      turn.addCard(this.#cards.get(id));
    }
    return this.#cards.get(id);
  }

  #draw(turn, record, isAsking) {
    const { id, question, replies, calls, status, error } = record;
    turn.begin();
    if (record.isPerson) return turn.showPerson(replies[0].content);
    turn.openWith(replies[0].agent);
    if (OPEN.includes(status)) return; // Its stream will tell it from the start.
    for (const { agent, reasoning, content, tool_calls = [] } of replies) {
      turn.giveFloor(agent);
      turn.think(reasoning);
      turn.say(content);
      for (const call of tool_calls) this.#card(turn, call.id, call).setArguments(call.arguments);
    }
    turn.settled = true;
    turn.node.hidden = isSilent(record);
    if (!error) return turn.end(record);
    // A new message would deny the call that waits, so its card is the way to go on.
    if (isAsking && calls.some((call) => call.status === "pending")) return turn.fail(record);
    // Asking again would invite the model to repeat the calls that have already run.
    const hasActed = calls.length || !question;
    const send = () => (hasActed ? this.#actions.goOn(id) : this.#actions.resend(id));
    // A run would only meet the same refusal or limit again, so that takes a new message.
    const resume = () => this.#actions.resume(record.runId, send);
    turn.fail(record, hasActed ? "Continue" : "Retry", record.retriable ? resume : send);
  }
}

/** A withdrawal has nothing to show but what its card does. */
function isSilent({ question, status, spend, calls, replies }) {
  const isEmpty = !question && !spend && !calls.length && !replies.some((reply) => reply.content);
  return isEmpty && status === "cancelled";
}

/** A turn's first reply has the turn's id, and its last has the status. */
function storedTurns(messages) {
  const turns = [];
  let question = null;
  let replies = [];
  for (const [index, message] of messages.entries()) {
    if (message.role === "user") {
      const { content: text, files = [], versions, left_out: isLeftOut } = message;
      question = { text, files, versions, isLeftOut };
      const next = messages[index + 1];
      if (next?.role === "assistant" && next.run_id === message.run_id) continue;
      // It was written to a person, so the model has not answered it.
      const unanswered = { status: "completed", taken_over: true, replies: [{}], calls: [] };
      turns.push({ id: message.run_id, runId: message.run_id, question, ...unanswered });
      question = null;
      continue;
    }
    replies.push(message);
    if (!message.status) continue;
    const { run_id: runId, by_person: isPerson } = message;
    const ending = { ...message, error: message.error && plainly(message.error), spend: spendOf(message) };
    const calls = replies.flatMap((reply) => reply.tool_calls ?? []);
    turns.push({ ...ending, id: replies[0].id, runId, question, replies, calls, isPerson });
    question = null;
    replies = [];
  }
  return turns;
}

function showIfWhole(card, text) {
  let values;
  try {
    values = parseJson(text);
  } catch {
    return;
  }
  card.setArguments(values);
}
