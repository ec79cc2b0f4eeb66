// Starts the page, and opens the conversation that the address names.

import { showActors, watchActors } from "./actors.js";
import { addressedAgent, showAgents, whenSwitched } from "./agents.js";
import * as api from "./api.js";
import { showAppearance } from "./appearance.js";
import { caller } from "./caller.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { byId, element, icon } from "./dom.js";
import { History, address, addressed } from "./history.js";
import { Inbox } from "./inbox.js";
import { offerMemory } from "./memory.js";
import { clearNotice, serverHasAnswered, showError } from "./notices.js";
import { poll } from "./polling.js";
import { followLatest } from "./scroll.js";

const MOST_TOOLS = 8;
const INBOX_INTERVAL_MS = 5000;
const composer = new Composer();
const conversations = new History(deleted, renamed);
const inbox = new Inbox(() => conversation?.refresh());
const otherTabs = new BroadcastChannel(`holodeck.deleted:${location.pathname}`);
/** Null while the page turns to another. */
let agent;
let switches = 0;
/** What the agent is called on the page. */
let label;
/** Whether anybody could take a conversation over. */
let hasOperators;
let conversation;
/** The address's hash as the page last knew it. A click changes it before the page is told. */
let followed;

function open() {
  const isFirst = !conversation;
  conversation?.leave();
  followed = location.hash;
  clearNotice();
  conversation = new Conversation(agent, addressed(), {
    changed,
    turned,
    focus: () => composer.focus(),
    gone,
    touched,
    hasOperators,
  });
  byId("thread").replaceChildren(conversation.thread.node);
  composer.open(conversation);
  if (!(isFirst && composer.sendAgain())) conversation.open(conversations.words);
  changed();
  followLatest();
}

function changed() {
  const { id, branch, state, title } = conversation;
  // A first message gives the conversation its id. The address may already name another one.
  const named = addressed();
  const isBehind = named.id ? named.id === id && named.branch !== branch : state === "streaming";
  if (id && isBehind && location.hash === followed) {
    history.replaceState(null, "", (followed = address(id, branch)));
  }
  const heading = title.slice(0, 200) || (id ? "Conversation" : "New conversation");
  byId("title").textContent = heading;
  document.title = id ? `${heading.slice(0, 60)} · ${label}` : label;
  byId("welcome").hidden = Boolean(id);
  byId("thread").dataset.state = state;
  conversations.select(id);
  composer.update();
  if (state === "streaming") followLatest();
  // The button that was pressed is about to go. Approve has gone, and left the focus on its card.
  if (state === "streaming" && document.activeElement.matches("#thread button, .tool summary")) {
    composer.focus();
  }
}

/** The open conversation is not on the server. What was typed for it moves to a new one. */
function gone() {
  const wasShown = Boolean(conversation.thread.lastTurnId);
  const putBack = composer.takeDraft();
  history.replaceState(null, "", "#");
  open();
  putBack();
  turned();
  showError(
    wasShown
      ? "That conversation has been deleted. This is a new one."
      : "That conversation has been deleted, or the link is wrong. This is a new one.",
  );
}

/** Another tab has deleted a conversation, or a message has reached one that the reader had left. */
function touched(id) {
  if (id === conversation.id) conversation.refresh();
  turned();
}

function deleted(id) {
  otherTabs.postMessage(id);
  if (id === conversation.id) location.replace("#");
  else composer.focus();
}

function renamed(id, title) {
  if (id !== conversation.id) return;
  conversation.title = title;
  changed();
}

/** If these fail, the conversation itself reports that the server is away. */
function turned() {
  conversations.refresh().catch(() => {});
  inbox.refresh().catch(() => {});
  showActors();
}

async function checkCallerAndInbox() {
  await api.identify();
  serverHasAnswered();
  await inbox.refresh();
}

function showTools(tools) {
  const chips = tools.slice(0, MOST_TOOLS).map(({ name }) => element("li", {}, icon("tool"), name));
  const rest = tools.length - chips.length;
  byId("tools").replaceChildren(...chips, ...(rest ? [element("li", {}, `${rest} more`)] : []));
}

function sendStarter(text) {
  composer.offer(text);
  byId("composer").requestSubmit();
}

/** A notification of a request for approval links to `#inbox`. */
function openLinkedInbox() {
  if (location.hash !== "#inbox") return;
  history.replaceState(null, "", "#");
  byId("open-inbox").click();
}

/** Shows the agent that the address names, and then its conversation. */
async function turnToAgent() {
  const turn = ++switches;
  conversation?.leave();
  conversations.empty();
  agent = null;
  byId("thread").dataset.state = "waiting";
  try {
    await api.identify();
    const { agents } = await api.agents();
    const name = showAgents(agents);
    if (!name) return showError(`This server has no agent named “${addressedAgent}”.`);
    const listed = agents.find((each) => each.name === name);
    const { tools } = caller.is_visitor ? { tools: [] } : await api.tools();
    if (!caller.is_visitor) await offerMemory(listed.remembers);
    const { is_operator } = addressedAgent && caller.roles.length ? await api.standing(name) : caller;
    await conversations.refresh();
    if (turn !== switches) return;
    Object.assign(byId("to-console"), { hidden: !is_operator, search: location.search });
    hasOperators = listed.has_operators || is_operator;
    showAppearance(listed, sendStarter);
    showTools(tools);
    [agent, label] = [name, listed.title ?? name];
  } catch (error) {
    return showError(error.message, turnToAgent);
  }
  const isFirst = !conversation;
  openLinkedInbox();
  open();
  if (isFirst) keepUp();
}

function keepUp() {
  watchActors();
  inbox.refresh().catch(() => {});
  poll(checkCallerAndInbox, INBOX_INTERVAL_MS);
  addEventListener("hashchange", openLinkedInbox);
  addEventListener("hashchange", () => agent && open());
  otherTabs.onmessage = ({ data: id }) => touched(id);
  // The conversation may have gone on in another tab or in the terminal.
  document.addEventListener("visibilitychange", async () => {
    if (document.hidden) return;
    await api.identify().catch(() => {});
    conversation.refresh();
    turned();
  });
}

byId("sidebar").onclick = (event) => {
  if (event.target.closest("a") && byId("sidebar").matches(":popover-open")) {
    byId("sidebar").hidePopover();
  }
};
whenSwitched(turnToAgent);
turnToAgent();
