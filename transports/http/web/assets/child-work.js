// Shows, inside the card of a call to another agent, what that agent says and does.

import { parseJson } from "./api.js";
import { element } from "./dom.js";
import { ToolCard } from "./tool-card.js";
import { revealed } from "./wording.js";

const byCard = new WeakMap();

/** Takes the data of a `child_event`. `card` is that of the first call in its path. */
export function playChildEvent(card, { path, agent, ...event }) {
  for (const callId of path.slice(1)) card = byCard.get(card)?.cards.get(callId);
  if (card) workOf(card).play(agent, event);
}

/** Takes the `child` of a stored call. Its answer is the call's result, so its text is left out. */
export function showChild(card, { agent, tool_calls }) {
  if (tool_calls.length === 0 && !byCard.has(card)) return;
  const work = workOf(card);
  work.name(agent);
  for (const call of tool_calls) {
    const own = work.card(call.id, call.name);
    if (own.node.dataset.status === undefined) own.setArguments(call.arguments);
    own.setOutcome(call);
    if (call.child) showChild(own, call.child);
  }
}

function workOf(card) {
  if (!byCard.has(card)) {
    byCard.set(card, new ChildWork());
    card.nest(byCard.get(card).node);
  }
  return byCard.get(card);
}

class ChildWork {
  cards = new Map();
  #caption = element("p", { className: "caption" });
  node = element("div", { className: "child", role: "group" }, this.#caption);
  #text = null;
  /** How far each of its turns has been shown, since an event may come again. */
  #positions = new Map();

  name(agent) {
    this.#caption.textContent = this.node.ariaLabel = revealed(agent);
  }

  card(id, name) {
    if (!this.cards.has(id)) {
      this.cards.set(id, new ToolCard(name));
      this.node.append(this.cards.get(id).node);
      this.#text = null;
    }
    return this.cards.get(id);
  }

  play(agent, { turn, position, event, data }) {
    const unseen = position - (this.#positions.get(turn) ?? 0);
    if (unseen < 0) return;
    this.#positions.set(turn, position);
    if (!this.node.ariaLabel) this.name(agent);
    const card = this.cards.get(data.tool_call_id);
    switch (event) {
      case "message_delta":
        // Positions count code points.
        return unseen && this.#say([...data.delta].slice(-unseen).join(""));
      case "reset":
        return unseen && this.#text?.replaceChildren();
      case "handoff":
        return this.name(data.agent);
      case "tool_call_start":
        return this.card(data.tool_call_id, data.name).setStatus("running");
      case "tool_call_args":
        return card?.setArguments(parseJson(data.args_delta));
      case "tool_call_progress":
        return card?.setProgress(data);
      case "tool_call_paused":
        return card?.setWait(data);
      case "tool_call_end":
        return card?.setOutcome(data);
    }
  }

  #say(text) {
    // A card already parts this text from the one before it.
    if (!this.#text && !text.trim()) return;
    this.#text ??= this.node.appendChild(element("p", { className: "verbatim", dir: "auto" }));
    this.#text.append(text);
  }
}
