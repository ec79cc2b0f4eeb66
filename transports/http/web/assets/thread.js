// Keeps the turns on the page in step with a stored conversation and with a live turn's events.

import { parseJson } from "./api.js";
import { caller } from "./caller.js";
import { playChildEvent, showChild } from "./child-work.js";
import { element } from "./dom.js";
import { Earlier } from "./earlier.js";
import { announce } from "./notices.js";
import { Question } from "./question.js";
import { keepingInPlace } from "./scroll.js";
import { statusOf, ToolCard } from "./tool-card.js";
import { Turn } from "./turn.js";
import { newKey } from "./typing.js";
import { SUMMARISED, outcomeOf, plainly, spendOf, waitingFor } from "./wording.js";

export const OPEN = ["running", "queued"];

export class Thread {
  #list = element("div", {});
  #earlier = new Earlier(() => this.#showEarlier());
  #remark = element("p", { className: "remark", hidden: true });
  node = element("div", {}, this.#earlier.node, this.#list, this.#remark);
  /** What names the page before the first turn shown, if there is one. */
  #before;
  #turns = new Map();
  /** By call id. A card stays where its call was made, although a later turn may run it. */
  #cards = new Map();
  #agent;
  #actions;
  /** Whether the server has named an agent, as it does in a team. */
  isTeam = false;

  /**
   * `actions` has `answer(callId, approve)`, `withdraw(callId)`, `resume(runId, otherwise)`,
   * `resend(turnId)`, `goOn(turnId)`, `inspect(turnId)`, `readEarlier(before)` and those
   * of a `Question`.
   */
  constructor(agent, actions) {
    this.#agent = agent;
    this.#actions = actions;
  }

  /** Shows the last page of `GET /sessions/{id}`, leaving alone what is already right. */
  show(page) {
    const stored = storedTurns(page.messages);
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
    this.#place(stored, previous, page.pending_approvals);
    if (!previous) this.#offerEarlier(page.earlier);
  }

  async #showEarlier() {
    const before = this.#before;
    const page = await this.#actions.readEarlier(before);
    if (before !== this.#before) return;
    keepingInPlace(this.#list.firstChild.lastChild, () => {
      this.#place(storedTurns(page.messages), null, page.pending_approvals);
      this.#offerEarlier(page.earlier);
    });
  }

  #offerEarlier(before) {
    this.#before = before;
    this.#earlier.isOffered = Boolean(before);
  }

  /** Puts the turns after the node `previous`, or else at the top. */
  #place(stored, previous, pending) {
    const asking = new Map(pending.map((call) => [call.tool_call_id, call]));
    for (const [index, record] of stored.entries()) {
      const turn = this.#turn(record.id, record.question);
      turn.runId = record.runId;
      const before = stored.slice(0, index).findLast((each) => !isSilent(each));
      const isLate = before && !record.question && before.runId !== record.runId;
      if (isLate) turn.showSubject(this.questionOf(record.runId)?.text);
      const place = previous ? previous.nextSibling : this.#list.firstChild;
      if (place !== turn.node) this.#list.insertBefore(turn.node, place);
      if (!turn.settled) this.#draw(turn, record, asking.size > 0);
      turn.openWith(record.replies[0].agent);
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
      else card.setStatus(statusOf(call), call.result);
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
    turn.begin();
    return (name, data) => {
      const card = this.#cards.get(data.tool_call_id);
      switch (name) {
        case "message_delta":
          return turn.say(data.delta);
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
          return card?.setStatus("pending");
        case "child_event":
          return playChildEvent(this.#cards.get(data.path[0]), data);
        case "handoff":
          return turn.giveFloor(data.agent);
        case "tool_call_end":
          return card?.setStatus(statusOf(data), data.result);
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
          turn.end(data.status, data.finish_reason, data.sources);
          turn.settled = exact;
          if (data.status === "suspended") return;
          return announce(data.status === "cancelled" ? "Stopped." : turn.spoken);
        case "error":
          turn.end("failed");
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
      this.#turns.set(id, new Turn(this.#agent, asked, () => this.#regenerate(id)));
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
    const { id, question, replies, calls, status, error, finish_reason, sources } = record;
    turn.begin();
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
    if (!error) return turn.end(status, finish_reason, sources);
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
  for (const message of messages) {
    if (message.role === "user") {
      const files = (message.files ?? []).map((file) => ({ name: file.filename }));
      const { content: text, versions, left_out: isLeftOut } = message;
      question = { text, files, versions, isLeftOut };
      continue;
    }
    replies.push(message);
    if (!message.status) continue;
    const { status, finish_reason, sources, summary, retriable, run_id: runId } = message;
    const error = message.error && plainly(message.error);
    const ending = { status, error, finish_reason, sources, summary, spend: spendOf(message) };
    const calls = replies.flatMap((reply) => reply.tool_calls ?? []);
    turns.push({ id: replies[0].id, runId, question, replies, calls, retriable, ...ending });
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
