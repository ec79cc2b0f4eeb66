// The small labels that the lists and a conversation share.

import { element, icon } from "../dom.js";
import { duration, moment, revealed } from "../wording.js";

export function statusLabel(status) {
  const text = status === "suspended" ? "waiting" : (status ?? "empty");
  return element("span", { className: `status is-${text}` }, text);
}

export function thumb(rating, text) {
  const name = element("span", { className: "unseen" }, `Thumbs ${rating}: `);
  return element("span", { className: `thumb is-${rating}` }, icon("thumb"), name, text);
}

export function nameOf(owner) {
  return element("bdi", { className: "who", title: owner }, revealed(owner));
}

export function ago(time) {
  const node = element("time", { className: "ago", dateTime: time, title: moment(time) });
  return age(node);
}

/** Brings the text of an `ago` up to date. */
export function age(node) {
  const ms = Date.now() - Date.parse(node.dateTime);
  node.textContent = ms < 10_000 ? "just now" : `${duration(ms)} ago`;
  return node;
}

export function emptyState(heading, text) {
  return element("div", { className: "empty" }, element("h2", {}, heading), element("p", {}, text));
}
