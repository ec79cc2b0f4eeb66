// The open conversation: keeps it up to date, and carries out what the operator does in it.

import { caller } from "../caller.js";
import { copyButton } from "../clipboard.js";
import { byId, element, icon } from "../dom.js";
import { inspect } from "../inspector.js";
import { announce, clearNotice, showError } from "../notices.js";
import { poll } from "../polling.js";
import { asMessage, asksToSend, fitToText, newKey } from "../typing.js";
import { moment, revealed } from "../wording.js";
import { act, addressOf, file, read, watcher } from "./api.js";
import { ago, nameOf, statusLabel } from "./labels.js";
import { drawTurn, turnsOf } from "./transcript.js";

const TURNS_A_PAGE = 30;
const INTERVAL_MS = 1000;
const AWAITED = { approval: "approval of", client: "the client to run", agent: "the agent", event: "the event", timer: "the timer" };
const [box, scroller] = [byId("message"), byId("transcript")];
/** Unsent text by conversation, so that none goes to the wrong customer. */
const drafts = new Map();

export class Conversation {
  #owner;
  #id;
  #onAct;
  #closed = new AbortController();
  #limit = TURNS_A_PAGE;
  #read;
  #reading = Promise.resolve();
  /** By the JSON that each was drawn from, so that a fold stays open while others change. */
  #drawn = new Map();
  #awaited;
  #lastAsked;
  #isActing = false;

  /** `onAct` is called when the operator has changed something that lists show. */
  constructor(owner, id, onAct) {
    [this.#owner, this.#id, this.#onAct] = [owner, id, onAct];
    this.address = addressOf(owner, id);
    this.#read = watcher(this.address, { limit: this.#limit });
    drawNothing("Loading…");
    box.value = drafts.get(this.address) ?? "";
    this.#listen();
    this.#refresh().catch((error) => showError(error.message));
    poll(() => this.#refresh(), INTERVAL_MS, this.#closed.signal);
  }

  close() {
    this.#closed.abort();
    for (const dialog of ["cancel-dialog", "event-dialog", "case-dialog", "inspector"]) byId(dialog).close();
  }

  #listen() {
    const released = () => byId("take").focus();
    byId("take").onclick = () => this.#act("takeover", "You have the conversation.", () => box.focus());
    byId("release").onclick = () => this.#act("release", "The agent has the conversation.", released);
    byId("resume").onclick = () => this.#act("resume", "Resumed.", () => scroller.focus());
    byId("cancel").onclick = () => byId("cancel-dialog").showModal();
    byId("cancel-dialog").onsubmit = ({ submitter }) => {
      if (submitter.value) this.#act("cancel", "Cancelled.", () => scroller.focus());
    };
    byId("save-case").onclick = () => this.#saveCase().catch((error) => showError(error.message));
    byId("earlier").onclick = () => {
      this.#read = watcher(this.address, { limit: (this.#limit = Math.min(4 * this.#limit, 1000)) });
      this.#refresh({ keepsEnd: true }).catch((error) => showError(error.message));
    };
    let key = newKey();
    box.oninput = () => {
      key = newKey();
      drafts.set(this.address, box.value);
      fitToText(box);
    };
    box.onkeydown = (event) => {
      if (asksToSend(event)) byId("composer").onsubmit(event);
    };
    byId("composer").onsubmit = (event) => {
      event.preventDefault();
      const typed = box.value;
      if (typed.trim()) this.#say(typed, key);
    };
  }

  /** The text stays in the box until the server has it. */
  async #say(typed, key) {
    const body = JSON.stringify({ message: asMessage(typed) });
    if (!(await this.#act("messages", "Sent.", () => scroller.scrollTo(0, scroller.scrollHeight), body, key))) return;
    const draft = drafts.get(this.address) ?? "";
    drafts.set(this.address, draft.startsWith(typed) ? draft.slice(typed.length) : draft);
    if (this.#closed.signal.aborted) return;
    box.value = drafts.get(this.address);
    box.oninput();
  }

  /** Says whether the server took it. `then` runs once the page shows the outcome. */
  async #act(path, done, then, body, key) {
    if (this.#isActing) return false;
    this.#isActing = true;
    try {
      await act(`${this.address}/${path}`, body, key);
    } catch (error) {
      showError(error.message);
      return false;
    } finally {
      this.#isActing = false;
    }
    clearNotice();
    announce(done);
    this.#onAct();
    this.#refresh().then(() => this.#closed.signal.aborted || then(), () => {});
    return true;
  }

  /** One read at a time, so that an older answer is never drawn over a newer. */
  #refresh(options) {
    const next = this.#reading.then(async () => {
      try {
        const detail = await this.#read();
        if (detail && !this.#closed.signal.aborted) this.#draw(detail, options);
      } catch (error) {
        if (error.code !== "not_found") throw error;
        if (this.#closed.signal.aborted) return;
        this.close();
        drawNothing("This conversation has been deleted, or the link is wrong");
      }
    });
    this.#reading = next.catch(() => {});
    return next;
  }

  #draw({ title, messages, busy, earlier, person: takeover, writers = {}, waiting_for: waits = [] }, { keepsEnd } = {}) {
    const belowTop = scroller.scrollHeight - scroller.scrollTop;
    const isAtEnd = belowTop - scroller.clientHeight < 40;
    const status = messages.findLast((message) => message.status)?.status;
    byId("open-title").textContent = byId("open-title").title = title || "Untitled";
    byId("open-about").replaceChildren(statusLabel(status), nameOf(this.#owner), element("bdi", { className: "id" }, this.#id));
    byId("acts").hidden = byId("desk").hidden = false;
    byId("resume").hidden = !["failed", "interrupted"].includes(status) || Boolean(takeover?.by);
    byId("cancel").hidden = !busy && !waits.length;
    byId("earlier").hidden = !earlier || this.#limit === 1000;
    this.#drawTurns(turnsOf(messages.map((each) => ({ ...each, person: writers[each.id] }))));
    const awaited = JSON.stringify(waits);
    if (awaited !== this.#awaited) byId("waits").replaceChildren(...waits.map((wait) => this.#wait(wait)));
    this.#awaited = awaited;
    drawFloor(takeover);
    if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
    else if (keepsEnd) scroller.scrollTop = scroller.scrollHeight - belowTop;
  }

  #drawTurns(turns) {
    const requests = (_, turnId) => read(`${this.address}/turns/${encodeURIComponent(turnId)}/requests`);
    const onInspect = (turnId) => inspect(this.#id, turnId, requests);
    const [before, list] = [this.#drawn, byId("turns")];
    this.#drawn = new Map();
    for (const turn of turns) {
      const json = JSON.stringify(turn);
      this.#drawn.set(json, before.get(json) ?? drawTurn(turn, onInspect, (id) => file(this.address, id)));
    }
    for (const [json, node] of before) if (!this.#drawn.has(json)) node.remove();
    for (const [place, node] of [...this.#drawn.values()].entries()) {
      if (list.children[place] !== node) list.insertBefore(node, list.children[place] ?? null);
    }
    const asked = turns.at(-1)?.[0];
    if (asked?.role === "user" && this.#lastAsked && asked.id !== this.#lastAsked) announce(`The customer: ${asked.content}`);
    if (asked?.role === "user" || !this.#lastAsked) this.#lastAsked = asked?.id;
  }

  #wait({ kind, name, since, expires_at, approvers }) {
    const terms = [
      approvers?.length && `by ${approvers.join(" or ")}`,
      expires_at && `until ${moment(expires_at)}`,
    ].filter(Boolean);
    return element(
      "li",
      {},
      icon("clock"),
      element("p", {}, `Waiting for ${AWAITED[kind]} `, element("code", {}, revealed(name)), ` ${terms.join(", ")} `, ago(since)),
      kind === "event" && element("button", { onclick: () => this.#askForEvent(name) }, "Send event"),
    );
  }

  #askForEvent(name) {
    const [dialog, data, refused] = [byId("event-dialog"), byId("event-data"), byId("event-refused")];
    let key = newKey();
    byId("event-name").textContent = revealed(name);
    data.value = refused.textContent = "";
    data.oninput = () => (key = newKey());
    byId("keep-event").onclick = () => dialog.close();
    dialog.onsubmit = async (event) => {
      event.preventDefault();
      try {
        await act(`${this.address}/events/${encodeURIComponent(name)}`, data.value.trim() || "null", key);
      } catch (error) {
        refused.textContent = error.message;
        return;
      }
      dialog.close();
      scroller.focus();
      announce("The event was sent.");
      this.#onAct();
    };
    dialog.showModal();
  }

  async #saveCase() {
    const { yaml } = await (await act(`${this.address}/test-case`)).json();
    if (this.#closed.signal.aborted) return;
    const href = URL.createObjectURL(new Blob([yaml], { type: "application/yaml" }));
    byId("case").textContent = yaml;
    byId("case-acts").replaceChildren(
      copyButton("Copy the test case", () => yaml),
      element("button", {}, "Close"),
      element("a", { className: "button primary", href, download: "case.yaml" }, "Download"),
    );
    byId("case-dialog").onclose = () => URL.revokeObjectURL(href);
    byId("case-dialog").showModal();
  }
}

function drawNothing(title) {
  byId("open-title").textContent = title;
  for (const part of ["open-about", "turns", "waits"]) byId(part).replaceChildren();
  for (const part of ["acts", "desk", "earlier"]) byId(part).hidden = true;
}

/** Who has the conversation, and how that can be changed. */
function drawFloor(takeover) {
  const isMine = takeover?.by === caller.owner;
  const reason = takeover?.reason ? ` “${takeover.reason}”` : "";
  let state = takeover ? `The agent has asked for a person.${reason}` : "The agent has this conversation.";
  if (takeover?.by) state = `${isMine ? "You have" : `${revealed(takeover.by)} has`} this conversation, and the agent says nothing.`;
  byId("floor-state").textContent = state;
  byId("floor").className = takeover && !isMine ? "asking" : "";
  byId("take").hidden = isMine;
  byId("take").className = takeover && !takeover.by ? "primary" : "";
  byId("release").hidden = !takeover;
  byId("release").textContent = takeover?.by ? "Release to the agent" : "Dismiss";
  byId("composer").hidden = !isMine;
  if (isMine) fitToText(box);
}
