// Starts the console, and shows whatever the address names.

import { addressedAgent, showAgents } from "../agents.js";
import { agents, identify } from "../api.js";
import { byId } from "../dom.js";
import { clearNotice, showError } from "../notices.js";
import { poll } from "../polling.js";
import { addressOf, watcher } from "./api.js";
import { Conversation } from "./conversation.js";
import { age, emptyState } from "./labels.js";
import * as lists from "./lists.js";
import { overview } from "./overview.js";
import { here, linkTo, listOf } from "./place.js";

/** Each has its title, what makes it, and how many milliseconds it may be out of date. */
const VIEWS = {
  overview: ["Overview", overview, 60_000],
  conversations: ["Conversations", lists.conversations, 15_000],
  queue: ["For a person", lists.queue, 3000],
  waiting: ["Waiting", lists.waiting, 15_000],
  failed: ["Failed", lists.failed, 15_000],
  // Each read adds to it.
  audit: ["Audit log", lists.audit, null],
};
const filters = byId("filters");
const readQueue = watcher(lists.QUEUE.path);
let view = null;
let conversation = null;

function show() {
  const place = here();
  if (!Object.hasOwn(VIEWS, place.view)) return location.replace("#overview");
  const link = linkTo(listOf(place));
  if (view?.link !== link) showView(place, link);
  const address = place.owner && place.session ? addressOf(place.owner, place.session) : undefined;
  if (conversation?.address === address) return;
  const row = byId("content").querySelector("[aria-current]");
  conversation?.close();
  clearNotice();
  byId("open").hidden = !address;
  conversation = address && new Conversation(place.owner, place.session, changed);
  lists.markOpen();
  (address ? byId("open-title") : (row ?? byId("view-title"))).focus();
}

function showView(place, link) {
  const [title, make, intervalMs] = VIEWS[place.view];
  view?.left.abort();
  clearNotice();
  byId("close").href = link;
  byId("view-title").textContent = title;
  byId("period").hidden = place.view !== "overview";
  filters.hidden = place.view !== "conversations";
  for (const field of filters.elements) field.value = place[field.name] ?? "";
  for (const entry of byId("views").querySelectorAll("a")) {
    entry.ariaCurrent = entry.hash === `#${place.view}` ? "page" : null;
  }
  view = { link, refresh: make(place), left: new AbortController() };
  byId("content").scrollTop = 0;
  refreshView();
  showTitle();
  if (intervalMs) poll(view.refresh, intervalMs, view.left.signal);
}

function refreshView() {
  const { refresh, left } = view;
  refresh().catch((error) => left.signal.aborted || showError(error.message, refreshView));
}

function changed() {
  refreshView();
  countQueue();
}

/** It goes on in a hidden tab, whose title then tells that somebody waits. */
const countQueue = () => readQueue().then(showCount, () => {});

function showCount(page) {
  if (!page) return;
  const count = page[lists.QUEUE.field].filter((each) => !each.by).length;
  byId("queue-count").textContent = count ? `${count}${page.next ? "+" : ""}` : "";
  showTitle();
}

function showTitle() {
  const count = byId("queue-count").textContent;
  byId("menu").classList.toggle("has-news", Boolean(count));
  document.title = `${count && `(${count}) `}${byId("view-title").textContent} · Console`;
}

async function start() {
  try {
    await identify();
    if (!showAgents((await agents()).agents)) return showError(`This server has no agent named “${addressedAgent}”.`);
    showCount(await readQueue());
  } catch (error) {
    if (error.code !== "forbidden") return showError(error.message, start);
    byId("views").hidden = true;
    return byId("content").replaceChildren(emptyState("This page is for operators", error.message));
  }
  addEventListener("hashchange", show);
  show();
  setInterval(countQueue, 5000);
  poll(() => document.querySelectorAll(".ago").forEach(age), 10_000);
}

filters.onchange = filters.onsubmit = (event) => {
  event.preventDefault();
  const chosen = [...filters.elements].map(({ name, value }) => [name, value.trim()]);
  location.hash = linkTo({ ...here(), ...Object.fromEntries(chosen) });
};
byId("period").onchange = ({ target }) => (location.hash = linkTo({ ...here(), period: target.value }));
byId("to-chat").search = location.search;
byId("sidebar").onclick = (event) => {
  if (event.target.closest("a") && byId("sidebar").matches(":popover-open")) byId("sidebar").hidePopover();
};
byId("open").onkeydown = (event) => {
  if (event.key === "Escape" && !event.isComposing) byId("close").click();
};
byId("content").onkeydown = (event) => {
  const item = event.target.closest("li");
  const next = { ArrowDown: item?.nextSibling, ArrowUp: item?.previousSibling }[event.key];
  if (!next?.querySelector(".row")) return;
  event.preventDefault();
  next.querySelector(".row").focus();
};
start();
