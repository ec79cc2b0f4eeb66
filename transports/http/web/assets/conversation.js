// Drives the open conversation: starts a turn, follows it, and then agrees with the server.
//
// Every request that starts a turn is safe to repeat. A message carries an idempotency key, and
// the server takes only the first answer to a call.

import * as api from "./api.js";
import { turnEvents } from "./events.js";
import { inspect } from "./inspector.js";
import { clearNotice, showError } from "./notices.js";
import { pause, poll } from "./polling.js";
import { Thread } from "./thread.js";
import { outcomeOf } from "./wording.js";

const GO_ON = "Please continue.";
const PAGE_TURNS = 30;
const REJOIN_PAUSE_MS = 200;
const DECISION_INTERVAL_MS = 2000;

export class Conversation {
  /** `idle`, `waiting` for the server to answer, or `streaming`. */
  state = "idle";
  /** The start of the first message, unless it has been renamed. */
  title = "";
  #agent;
  #page;
  #left = new AbortController();
  #lastFiles = new Map();
  /** The ids of the calls that wait for an answer, as last shown. */
  #pending = "";

  /** `id` is empty until the first message. `page` has `changed()`, `turned()` and `offer(text)`. */
  constructor(agent, id, page) {
    this.id = id;
    this.#agent = agent;
    this.#page = page;
    this.thread = new Thread(agent, {
      answer: (callId, approve) => this.#answer(callId, approve),
      resend: (turnId, question) => this.#resend(turnId, question),
      inspect: (turnId) => inspect(this.id, turnId),
      goOn: (turnId) => this.#sendAfter(turnId, GO_ON, []),
      readEarlier: (before) => this.#read({ before }),
    });
    poll(() => this.#lookForDecision(), DECISION_INTERVAL_MS, this.#left.signal);
  }

  /** Stops listening. A running turn goes on in the server. */
  leave() {
    this.#left.abort();
  }

  refresh() {
    if (this.id) this.#work();
  }

  /** `onAccepted` is called once the server has stored the message. */
  send(message, retry, onAccepted) {
    const start = (signal) => api.send(this.#agent, this.id, message, signal);
    this.#work({ start, retry, message, onAccepted });
  }

  stop() {
    api.cancel(this.id).catch((error) => showError(error.message, () => this.stop()));
  }

  #answer(callId, approve) {
    const start = (signal) => this.#sendAnswer(callId, approve, signal);
    this.#work({ start, retry: () => this.#answer(callId, approve) });
  }

  /** A late answer gets the first answer's turn, or a 404: only the stored decision tells. */
  async #sendAnswer(callId, approve, signal) {
    const answered = await api.answer(this.id, callId, approve, signal).catch((error) => {
      if (error.retriable) throw error;
      return error;
    });
    await this.#showStored();
    const decision = this.thread.decisionOf(callId);
    if (decision && decision.outcome !== (approve ? "approved" : "denied")) {
      showError(`Your answer came too late. ${outcomeOf(decision)}.`);
    } else if (answered instanceof Error) {
      throw answered;
    }
    return answered instanceof Error ? null : answered;
  }

  /** Somebody else, another tab or the clock may settle a call that waits. */
  async #lookForDecision() {
    if (!this.#pending || this.state !== "idle") return;
    const stored = await this.#read({ limit: 1 }).catch((error) => {
      if (error.code !== "not_found") throw error;
      this.#pending = "";
    });
    if (!stored || stored.busy || pendingIds(stored) !== this.#pending) this.refresh();
  }

  #resend(turnId, { text, files }) {
    const kept = this.#lastFiles.get(turnId) ?? [];
    if (kept.length === files.length) return this.#sendAfter(turnId, text, kept);
    this.#page.offer(text);
    showError(`Attach ${files.map((file) => file.name).join(", ")} again, and then send.`);
  }

  /** The key comes from the failed turn, so that two clicks or two tabs make one new turn. */
  #sendAfter(turnId, text, files) {
    this.send({ text, files, key: `retry-${turnId}` }, () => this.#sendAfter(turnId, text, files));
  }

  async #work(request) {
    if (this.state !== "idle") return;
    const { signal } = this.#left;
    let retry = request?.retry;
    this.#enter("waiting");
    try {
      if (request) {
        clearNotice();
        const response = await request.start(signal);
        if (response) await this.#follow(response, request);
        retry = null;
      }
      while (await this.#showStored()) {
        await this.#follow(await api.join(this.id, null, signal));
        await pause(REJOIN_PAUSE_MS);
      }
    } catch (error) {
      if (signal.aborted) return;
      showError(error.message, error.retriable && (retry ?? (() => this.refresh())));
      if (!(error instanceof api.ApiError)) reportError(error);
    } finally {
      this.#enter("idle");
    }
  }

  async #follow(response, { message, onAccepted } = {}) {
    let take;
    for await (const [name, data] of turnEvents(response, this.#left.signal)) {
      if (name !== "stream_start") {
        take(name, data);
        continue;
      }
      onAccepted?.();
      if (message) this.#lastFiles = new Map([[data.message_id, message.files]]);
      this.id = data.session_id;
      this.title ||= message?.text ?? "";
      take = this.thread.play(data.message_id, message);
      this.#enter("streaming");
      this.#page.turned();
    }
    this.#enter("waiting");
    this.#page.turned();
  }

  /** Resolves to whether a turn is running. */
  async #showStored() {
    const stored = await this.#read();
    this.title = stored.title;
    this.#pending = pendingIds(stored);
    this.thread.show(stored);
    return stored.busy;
  }

  #read(page) {
    return api.session(this.id, { limit: PAGE_TURNS, ...page }, this.#left.signal);
  }

  #enter(state) {
    this.state = state;
    if (!this.#left.signal.aborted) this.#page.changed();
  }
}

function pendingIds({ pending_approvals }) {
  return pending_approvals.map((call) => call.tool_call_id).join();
}
