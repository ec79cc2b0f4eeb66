// Draws somebody else's stored turns, to be read and not answered.

import { showChild } from "../child-work.js";
import { element, icon, titledButton } from "../dom.js";
import { fileList } from "../files.js";
import { Prose } from "../prose.js";
import { Reasoning } from "../reasoning.js";
import { sourcesFold } from "../sources.js";
import { statusOf, ToolCard } from "../tool-card.js";
import { SUMMARISED, revealed, spendOf } from "../wording.js";
import { thumb } from "./labels.js";

/** A turn begins at the user's message, or else after the message that has the last one's status. */
export function turnsOf(messages) {
  const turns = [];
  let open = null;
  for (const message of messages) {
    if (!open || message.role === "user") turns.push((open = []));
    open.push(message);
    if (message.status) open = null;
  }
  return turns;
}

/** `inspect` takes the turn's id, and `readFile` a file's. */
export function drawTurn(messages, inspect, readFile) {
  const chips = (files = []) => files.length > 0 && fileList(files, readFile);
  const replies = messages.filter(({ role }) => role !== "user");
  const ending = replies.at(-1) ?? {};
  const reply = element(
    "div",
    { className: "reply", ariaBusy: ["running", "queued"].includes(ending.status) },
    ...replies.flatMap((each, place) => said(each, replies[place - 1], chips)),
    ...outcome(ending, () => inspect(replies[0].id)),
  );
  return element("article", { className: "turn" }, messages[0].role === "user" && asked(messages[0], chips), reply);
}

function asked({ content, files }, chips) {
  return element(
    "div",
    { className: "asked" },
    element("h3", { className: "unseen" }, "The customer"),
    chips(files),
    content && element("p", { className: "verbatim", dir: "auto" }, content),
  );
}

function said({ person, agent, reasoning, content, files, tool_calls = [] }, before, chips) {
  if (person) {
    const name = element("h3", {}, icon("person"), revealed(person));
    return element("div", { className: "by-person" }, name, element("p", { className: "verbatim", dir: "auto" }, content));
  }
  return [
    agent && agent !== before?.agent && element("p", { className: "speaker" }, agent),
    reasoning && whole(new Reasoning(), reasoning),
    content && whole(new Prose(), content),
    ...tool_calls.map(card),
    chips(files),
  ];
}

function whole(piece, text) {
  piece.append(text);
  piece.finish();
  return piece.node;
}

function card(call) {
  const shown = new ToolCard(call.name, null, call.agent);
  shown.setArguments(call.arguments);
  shown.setDecision(call.decision);
  shown.setStatus(statusOf(call), call.result);
  if (call.child) showChild(shown, call.child);
  return shown.node;
}

function outcome(ending, inspect) {
  const { status, error, sources = [], feedback, summary, person } = ending;
  const spend = !person && spendOf(ending);
  const comment = feedback?.comment && element("q", { className: "verbatim", dir: "auto" }, feedback.comment);
  return [
    sources.length > 0 && sourcesFold(sources),
    error && element("div", { className: "problem" }, element("p", {}, error)),
    feedback && element("p", { className: "rated" }, thumb(feedback.rating, comment || "No comment")),
    (spend || status === "cancelled") && element(
      "footer",
      {},
      status === "cancelled" && element("span", {}, "Stopped"),
      element("span", { className: "spend" }, spend),
      spend && titledButton("inspect", "Inspect this turn", inspect),
    ),
    summary && element(
      "details",
      { className: "summarised" },
      element("summary", {}, SUMMARISED, icon("chevron")),
      element("p", { className: "verbatim", dir: "auto" }, summary.text),
    ),
  ];
}
