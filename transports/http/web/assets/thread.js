// Keeps the turns on the page in step with a stored conversation and with a live turn's events.

import { parseJson } from "./api.js";
import { caller } from "./caller.js";
import { playChildEvent, showChild } from "./child-work.js";
import { element } from "./dom.js";
import { announce } from "./notices.js";
import { statusOf, ToolCard } from "./tool-card.js";
import { Turn } from "./turn.js";
import { outcomeOf, plainly, spendOf, waitingFor } from "./wording.js";

const OPEN = ["running", "queued"];

export class Thread {
  node = element("div", {});
  #turns = new Map();
  /** By call id. A card stays where its call was made, although a later turn may run it. */
  #cards = new Map();
  #agent;
  #actions;
  /** In a team, the agent that has the conversation. */
  #speaker;

  /** `actions` has `answer(callId, approve)`, `resend(turnId, question)` and `goOn(turnId)`. */
  constructor(agent, actions) {
    this.#agent = agent;
    this.#actions = actions;
  }

  /** Shows the body of `GET /sessions/{id}`, leaving alone what is already right. */
  show({ messages, pending_approvals }) {
    const stored = storedTurns(messages);
    this.#speaker = messages.findLast((message) => message.agent)?.agent;
    const ids = new Set(stored.map((record) => record.id));
    for (const [id, turn] of this.#turns) {
      if (ids.has(id)) continue;
      turn.node.remove();
      this.#turns.delete(id);
    }
    const asking = new Map(pending_approvals.map((call) => [call.tool_call_id, call]));
    let previous = null;
    for (const record of stored) {
      const turn = this.#turn(record.id, record.question);
      const place = previous ? previous.nextSibling : this.node.firstChild;
      if (place !== turn.node) this.node.insertBefore(turn.node, place);
      if (!turn.settled) this.#draw(turn, record, asking.size > 0);
      const inspect = caller.may_inspect && (() => this.#actions.inspect(record.id));
      if (!OPEN.includes(record.status)) turn.showSpend(record.spend, inspect);
      previous = turn.node;
    }
    for (const call of stored.flatMap((record) => record.calls)) {
      const card = this.#cards.get(call.id);
      if (!card) continue;
      if (card.isAsking && call.decision) announce(`${call.name}: ${outcomeOf(call.decision)}.`);
      card.setDecision(call.decision);
      if (call.child) showChild(card, call.child);
      if (asking.has(call.id)) card.ask(asking.get(call.id));
      else card.setStatus(statusOf(call), call.result);
    }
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
    turn.giveFloor(this.#speaker);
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
          return turn.giveFloor((this.#speaker = data.agent));
        case "tool_call_end":
          return card?.setStatus(statusOf(data), data.result);
        case "approval_required":
          card.setArguments(data.arguments);
          card.ask(data);
          if (data.approvers?.length) return announce(`${turn.text} ${waitingFor(data.approvers)}`);
          return announce(`${turn.text} ${data.name} needs your approval.`);
        case "reset":
          exact = false;
          return turn.reset(data.content, data.reasoning);
        case "stream_end":
          turn.end(data.status, data.finish_reason, data.sources);
          turn.settled = exact;
          if (data.status === "suspended") return;
          return announce(data.status === "cancelled" ? "Stopped." : turn.node.lastChild.innerText);
        case "error":
          turn.end("failed");
          return announce(plainly(data.message));
      }
    };
  }

  #turn(id, question) {
    if (!this.#turns.has(id)) {
      this.#turns.set(id, new Turn(this.#agent, question));
      this.node.append(this.#turns.get(id).node);
    }
    return this.#turns.get(id);
  }

  #card(turn, id, { name, agent }) {
    if (!this.node.contains(this.#cards.get(id)?.node ?? null)) {
      const answer = (approve) => this.#actions.answer(id, approve);
      this.#cards.set(id, new ToolCard(name, answer, agent));
      turn.addCard(this.#cards.get(id));
    }
    return this.#cards.get(id);
  }

  #draw(turn, { id, question, replies, calls, status, error, finish_reason, sources }, isAsking) {
    turn.begin();
    if (OPEN.includes(status)) return; // Its stream will tell it from the start.
    for (const { agent, reasoning, content, tool_calls = [] } of replies) {
      turn.giveFloor(agent);
      turn.think(reasoning);
      turn.say(content);
      for (const call of tool_calls) this.#card(turn, call.id, call).setArguments(call.arguments);
    }
    turn.settled = true;
    if (!error) return turn.end(status, finish_reason, sources);
    // A new message would deny the call that waits, so its card is the way to go on.
    if (isAsking && calls.some((call) => call.status === "pending")) return turn.fail(error);
    // Asking again would invite the model to repeat the calls that have already run.
    if (calls.length || !question) turn.fail(error, "Continue", () => this.#actions.goOn(id));
    else turn.fail(error, "Retry", () => this.#actions.resend(id, question));
  }
}

/** A turn's first reply has the turn's id, and its last has the status. */
function storedTurns(messages) {
  const turns = [];
  let question = null;
  let replies = [];
  for (const message of messages) {
    if (message.role === "user") {
      const files = (message.files ?? []).map((file) => ({ name: file.filename }));
      question = { text: message.content, files };
      continue;
    }
    replies.push(message);
    if (!message.status) continue;
    const { status, finish_reason, sources } = message;
    const error = message.error && plainly(message.error);
    const ending = { status, error, finish_reason, sources, spend: spendOf(message) };
    const calls = replies.flatMap((reply) => reply.tool_calls ?? []);
    turns.push({ id: replies[0].id, question, replies, calls, ...ending });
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
