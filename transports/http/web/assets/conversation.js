// Drives the open conversation: starts a turn, follows it, and then agrees with the server.
//
// Every request that starts a turn is safe to repeat. A message carries an idempotency key, and
// the server takes only the first answer to a call.

import * as api from "./api.js";
import { caller } from "./caller.js";
import { turnEvents } from "./events.js";
import { inspect } from "./inspector.js";
import { announce, clearNotice, showError } from "./notices.js";
import { pause, poll } from "./polling.js";
import { bringToTop, holdAt } from "./scroll.js";
import { watchTakeover } from "./takeover.js";
import { OPEN, Thread } from "./thread.js";
import { PERSON, QUEUED, duration, outcomeOf } from "./wording.js";

const GO_ON = "Please continue.";
const BACK = "The server is back, and can be asked again.";
const PAGE_TURNS = 30;
const REJOIN_PAUSE_MS = 200;
const STOP_PAUSE_MS = 500;
const QUEUE_INTERVAL_MS = 1000;
const DECISION_INTERVAL_MS = 2000;

export class Conversation {
  /** `idle`, `waiting` for the server to answer, or `streaming`. */
  state = "idle";
  /** The start of the first message, unless it has been renamed. */
  title = "";
  /** A turn on the branch that is shown, once the reader has stepped to one. */
  branch;
  #page;
  #left = new AbortController();
  /** The ids of the calls that wait, as last shown. */
  #pending = "";
  /** The turn that is streaming: its `turnId`, and whether a stop is on its way to it. */
  #playing = null;
  #isWatching = false;
  /** Whether there has been news since the last read began. */
  #isStale = false;

  /**
   * `id` is empty until the first message. `page` has `changed()`, `turned()`, `focus()`,
   * `gone()`, `touched(id)` and `hasOperators`.
   */
  constructor(agent, { id, branch }, page) {
    this.id = id;
    this.branch = id ? branch : "";
    this.agent = agent;
    this.#page = page;
    this.thread = new Thread(agent, {
      answer: (callId, approve) => this.#answer(callId, approve),
      withdraw: (callId) => this.#withdraw(callId),
      resume: (runId, otherwise) => this.#resume(runId, otherwise),
      resend: (turnId) => this.#replace(turnId, "", `retry-${turnId}`),
      inspect: (turnId) => inspect(this.id, turnId),
      goOn: (turnId) => this.#goOn(turnId),
      replace: (...edit) => this.#replace(...edit),
      step: (...where) => this.#step(...where),
      rate: (turnId, feedback) => api.rate(this.id, turnId, feedback),
      file: api.file,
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

  /** Shows it for the first time, at the turn that `branch` names. `words` are those searched for. */
  open(words) {
    if (!this.branch) return this.refresh();
    const start = async () => {
      const turnId = this.branch;
      // If the turn or the conversation is gone, the read that follows sees to it.
      await this.#showBranch(turnId).catch((error) => {
        if (error.code !== "not_found") throw error;
      });
      const place = this.thread.placeOf(turnId, words);
      if (place) bringToTop(place);
    };
    this.#work({ start, retry: () => this.open(words) });
  }

  /** `onAccepted` is called once the server has stored the message, even if the reader has left. */
  send(message, retry, onAccepted, onRefused) {
    const start = async (signal) => {
      if (this.id && !this.thread.lastTurnId) await this.#showStored();
      const branch = this.thread.lastTurnId;
      const fork = message.fork ?? (branch && { branch });
      const response = await api.send(this.agent, this.id, { ...message, fork }).catch((error) => {
        if (error.code) onRefused?.();
        if (signal.aborted) showError(`Your last message is still a draft. ${error.message}`);
        throw error;
      });
      this.branch = "";
      onAccepted?.();
      if (!signal.aborted) return response;
      response.body.cancel().catch(() => {});
      this.#page.touched(this.id);
      throw signal.reason;
    };
    this.#work({ start, retry, message });
  }

  /** While the server is out of reach, it is tried again for as long as the turn may be running. */
  async stop() {
    const playing = this.#playing;
    if (!playing || playing.isStopping) return;
    playing.isStopping = true;
    for (let tries = 0; this.#playing === playing; tries++) {
      try {
        await api.cancel(this.id, playing.turnId);
        break;
      } catch (error) {
        if (!error.retriable) {
          showError(error.message);
          break;
        }
        const wait = error.waitMs && `This will stop in ${duration(error.waitMs)}, as the server asks.`;
        if (wait || !tries) this.thread.remark(wait || "This will stop once the server can be reached.");
        await pause(Math.max(STOP_PAUSE_MS, error.waitMs ?? 0));
      }
    }
    playing.isStopping = false;
    this.thread.remark("");
  }

  /** An edit, or with no text another reply. The server brings the message's files along. */
  #replace(turnId, text, key, retry = () => this.#replace(turnId, text, key)) {
    this.send({ text, files: [], key, fork: { replaces: turnId } }, retry);
  }

  async #showBranch(turnId) {
    const page = await this.#read({ branch: turnId });
    // That branch may have gone on for many pages.
    while (page.earlier && !page.messages.some((message) => message.id === turnId)) {
      const earlier = await this.#read({ branch: turnId, before: page.earlier });
      page.messages.unshift(...earlier.messages);
      page.earlier = earlier.earlier;
    }
    this.branch = turnId;
    this.thread.show(page);
  }

  #step(turnId, direction, top) {
    const start = async () => {
      await this.#showBranch(turnId);
      const question = this.thread.questionOf(turnId);
      holdAt(question.controls, top);
      question.focusStep(direction);
      announce(`Version ${question.version}: ${question.text}`);
    };
    this.#work({ start, retry: () => this.#step(turnId, direction, top) });
  }

  #answer(callId, approve) {
    const start = (signal) => this.#sendAnswer(callId, approve, signal);
    const retry = () => this.#answer(callId, approve);
    // The answer may have arrived, though no word of that came back.
    const whenBack = async () => {
      await this.#work();
      if (!this.thread.decisionOf(callId)) showError("Your answer did not reach the server.", retry);
    };
    this.#work({ start, retry, whenBack });
  }

  /** A late answer gets the first answer's turn, or a 404: only the stored decision tells. */
  async #sendAnswer(callId, approve, signal) {
    this.branch = "";
    const answered = await api.answer(this.id, callId, approve, signal).catch((error) => {
      if (error.retriable) throw error;
      return error;
    });
    await this.#showStored();
    const decision = this.thread.decisionOf(callId);
    if (decision && decision.outcome !== (approve ? "approved" : "denied")) {
      showError(`Your answer came too late. ${outcomeOf(decision, caller.owner)}.`);
    } else if (answered instanceof Error) {
      throw answered;
    }
    return answered instanceof Error ? null : answered;
  }

  #withdraw(callId) {
    const start = async () => {
      this.branch = "";
      await api.withdraw(this.id, callId).catch((error) => {
        if (error.code !== "already_decided") throw error;
        showError(`Too late. ${error.message}`);
      });
    };
    this.#work({ start, retry: () => this.#withdraw(callId) });
  }

  /** If the run cannot be resumed, and no other window has gone on, `otherwise` sends a message. */
  async #resume(runId, otherwise) {
    const failedTurnId = this.thread.lastTurnId;
    let isRefused = false;
    const start = (signal) =>
      api.resume(this.id, runId, signal).catch((error) => {
        if (error.code !== "not_resumable") throw error;
        isRefused = true;
      });
    await this.#work({ start, retry: () => this.#resume(runId, otherwise) });
    if (isRefused && this.thread.lastTurnId === failedTurnId) otherwise();
  }

  /** No event tells that a turn waits for its place, so its run is read until it has one. */
  #watchQueue(runId) {
    const watching = new AbortController();
    const signal = AbortSignal.any([watching.signal, this.#left.signal]);
    let isShown = false;
    const stop = () => {
      watching.abort();
      if (isShown) this.thread.remark("");
      isShown = false;
    };
    const look = async () => {
      const { status } = await api.run(this.id, runId, signal);
      if (status !== "queued") return stop();
      if (!isShown && !signal.aborted) this.thread.remark(QUEUED);
      isShown = true;
    };
    poll(look, QUEUE_INTERVAL_MS, signal);
    return stop;
  }

  #watchForPerson() {
    if (this.#isWatching || !(this.#page.hasOperators || this.thread.takeover)) return;
    this.#isWatching = true;
    const onNews = (name, { status, message_id, content }) => {
      if (name === "takeover" ? status === this.thread.takeover : this.thread.has(message_id)) return;
      if (content) announce(`${PERSON}: ${content}`);
      this.#isStale = true;
      this.refresh();
    };
    watchTakeover(this.id, this.thread.lastTurnId, onNews, this.#left.signal);
  }

  /** Only the server knows who has a team's conversation, once the turn has begun. */
  async #nameSpeaker(turnId) {
    const { messages } = await this.#read({ branch: turnId, limit: 2 });
    this.thread.showSpeaker(turnId, messages);
  }

  /** Somebody else, another tab, an event or the clock may settle a call that waits. */
  async #lookForDecision() {
    if (!this.#pending || this.state !== "idle") return;
    const stored = await this.#read({ limit: 1 }).catch((error) => {
      if (error.code !== "not_found") throw error;
      this.#pending = "";
    });
    if (!stored || stored.busy || pendingIds(stored) !== this.#pending) this.refresh();
  }

  /** The key comes from the failed turn, so that two clicks or two tabs make one new turn. */
  #goOn(turnId) {
    this.send({ text: GO_ON, files: [], key: `retry-${turnId}` }, () => this.#goOn(turnId));
  }

  async #work(request) {
    const { signal } = this.#left;
    if (this.state !== "idle" || signal.aborted) return;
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
      // What is missing may be the conversation itself, which the page then leaves.
      if (error.code === "not_found" && this.id) await this.#showStored().catch(() => {});
      if (signal.aborted) return;
      this.#report(error, retry, request?.whenBack);
      if (!(error instanceof api.ApiError)) reportError(error);
    } finally {
      this.#enter("idle");
    }
    if (this.#isStale) this.refresh();
  }

  /** Once the server is back, a read is made again by itself, and anything else by the reader. */
  #report({ message, code, retriable, waitMs }, retry, whenBack) {
    if (!retriable) return showError(message);
    const refresh = () => this.refresh();
    if (code === "not_ready") whenBack ??= retry ? () => showError(BACK, retry) : refresh;
    else if (code || waitMs) whenBack = null;
    else if (!retry) whenBack = refresh;
    showError(message, retry ?? refresh, whenBack);
  }

  async #follow(response, { message } = {}) {
    let take, stopWatching, unnamed;
    for await (const [name, data] of turnEvents(response, this.#left.signal)) {
      if (name !== "stream_start") {
        stopWatching();
        if (unnamed) this.#nameSpeaker(unnamed).catch(() => {});
        unnamed = null;
        take(name, data);
        continue;
      }
      unnamed = this.thread.isTeam && data.message_id;
      this.id = data.session_id;
      this.title ||= message?.text ?? "";
      take = this.thread.play(data.message_id, this.#asked(message));
      stopWatching = this.#watchQueue(data.run_id);
      this.#playing = { turnId: data.message_id, isStopping: false };
      this.#enter("streaming");
      this.#page.turned();
    }
    this.#playing = null;
    this.#enter("waiting");
    this.#page.turned();
  }

  /** What to show of a message that has been accepted, in place of any that it replaces. */
  #asked(message) {
    const replaced = this.thread.questionOf(message?.fork?.replaces);
    if (!replaced) return message;
    this.thread.cutAt(message.fork.replaces);
    this.#page.focus();
    return { text: message.text || replaced.text, files: replaced.files };
  }

  /** Resolves to whether a turn is running, unless that is on another branch. */
  async #showStored() {
    this.#isStale = false;
    const stored = await this.#read().catch((error) => {
      if (error.code !== "not_found") throw error;
    });
    // Somebody has cleared the conversation.
    if (this.branch && !stored) {
      this.branch = "";
      return this.#showStored();
    }
    if (!stored) {
      this.#page.gone();
      this.#left.signal.throwIfAborted();
    }
    this.title = stored.title;
    this.#pending = pendingIds(stored);
    this.thread.show(stored);
    this.#watchForPerson();
    return stored.busy && (!this.branch || OPEN.includes(stored.messages.at(-1).status));
  }

  #read(page) {
    const query = { limit: PAGE_TURNS, ...(this.branch && { branch: this.branch }), ...page };
    return api.session(this.id, query, this.#left.signal);
  }

  #enter(state) {
    this.state = state;
    if (!this.#left.signal.aborted) this.#page.changed();
  }
}

function pendingIds({ waiting_for = [] }) {
  return waiting_for.map((call) => call.tool_call_id).join();
}
