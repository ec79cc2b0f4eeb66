// The lists: everyone's conversations, the queue for a person, and the audit log.

import { byId, element } from "../dom.js";
import { showError } from "../notices.js";
import { dollars, moment, revealed } from "../wording.js";
import { read, watcher } from "./api.js";
import { ago, emptyState, nameOf, statusLabel, thumb } from "./labels.js";
import { here, linkTo } from "./place.js";

const ACTIONS = {
  list: "listed the conversations",
  overview: "looked at the overview",
  audit: "read the audit log",
  queue: "looked at the queue",
  read: "read",
  inspect: "inspected a turn of",
  download: "fetched a file of",
  test_case: "made a test case of",
  resume: "resumed a run in",
  cancel: "cancelled runs in",
  event: "sent an event to",
  takeover: "took over",
  message: "wrote in",
  release: "released",
};

export const QUEUE = { path: "takeovers", field: "takeovers" };

/** Each of these takes a place, and gives the function that shows its list or brings it up to date. */
export function conversations({ status, days, rating, who, sort }) {
  const query = { status, rating, sort, owner: who, since: days && midnight(days) };
  const empty = Object.values(query).some(Boolean)
    ? ["Nothing matches", "No conversation passes all of these filters."]
    : ["No conversations yet", "They appear here as soon as somebody writes to the agent."];
  return listing({ path: "sessions", field: "sessions" }, [query], conversation, empty);
}

export function waiting() {
  const empty = ["Nothing is waiting", "Workflows and runs that wait for an approval, an event or a timer appear here."];
  return listing({ path: "sessions", field: "sessions" }, [{ status: "suspended" }], conversation, empty);
}

export function failed() {
  const queries = [{ status: "failed" }, { status: "interrupted" }];
  const empty = ["Nothing has failed", "Workflows and runs that fail or are interrupted appear here, to be resumed."];
  return listing({ path: "sessions", field: "sessions" }, queries, conversation, empty);
}

export function queue() {
  const empty = ["Nobody is waiting for a person", "A conversation appears here when the agent asks for one, or an operator takes it over."];
  return listing(QUEUE, [{}], queued, empty);
}

export function audit() {
  const empty = ["The log is empty", "Each look and act of an operator appears here."];
  return listing({ path: "audit", field: "entries" }, [{}], logged, empty);
}

/** Several queries make one list, with the latest first. */
function listing({ path, field }, queries, row, empty) {
  const list = element("ul", { className: `rows of-${path}` });
  const more = element("button", { className: "more", onclick: showMore }, "Show more");
  const parts = queries.map((query) => ({ query, readFirst: watcher(path, query), pages: [] }));
  byId("content").replaceChildren(list);

  async function showMore() {
    const count = list.children.length;
    try {
      for (const { query, pages } of parts) {
        const after = pages.at(-1).next;
        const page = after && (await read(path, { ...query, after }));
        if (page && after === pages.at(-1).next) pages.push(page);
      }
    } catch (error) {
      return showError(error.message);
    }
    draw();
    list.children[count]?.querySelector("a")?.focus();
  }

  function draw() {
    if (!list.isConnected) return;
    const items = parts.flatMap(({ pages }) => pages.flatMap((page) => page[field]));
    if (parts.length > 1) items.sort((a, b) => Date.parse(b.updated_at) - Date.parse(a.updated_at));
    const focused = list.contains(document.activeElement) && document.activeElement.href;
    list.replaceChildren(...items.map((item) => element("li", {}, row(item))));
    if (!items.length) list.append(element("li", {}, emptyState(...empty)));
    [...list.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
    if (parts.some(({ pages }) => pages.at(-1).next)) list.after(more);
    else more.remove();
    markOpen();
  }

  return async () => {
    // Once the reader has gone further down, the list stays as it is under them.
    if (parts.some(({ pages }) => pages.length > 1)) return;
    const firsts = await Promise.all(parts.map((part) => part.readFirst()));
    for (const [number, first] of firsts.entries()) if (first) parts[number].pages[0] = first;
    if (firsts.some(Boolean)) draw();
  };
}

export function markOpen() {
  const { owner, session } = here();
  for (const link of byId("content").querySelectorAll("a[data-session]")) {
    const isOpen = link.dataset.owner === owner && link.dataset.session === session;
    link.ariaCurrent = isOpen ? "true" : null;
  }
}

function opener({ owner, session_id: session }, className, ...children) {
  const link = element("a", { className, href: linkTo({ ...here(), owner, session }) }, ...children);
  Object.assign(link.dataset, { owner, session });
  return link;
}

function conversation(item) {
  const { title, owner, status, up, down, cost_usd, updated_at } = item;
  return opener(
    item,
    "row",
    element("span", { className: "title", dir: "auto" }, title || "Untitled"),
    nameOf(owner),
    element("span", { className: "ratings" }, up && thumb("up", up), down && thumb("down", down)),
    element("span", { className: "cost" }, cost_usd && dollars(cost_usd)),
    statusLabel(status),
    ago(updated_at),
  );
}

function queued(item) {
  const { owner, title, reason, by, since } = item;
  const state = by ? `With ${revealed(by)}` : "Needs a person";
  return opener(
    item,
    "row",
    element("span", { className: "title", dir: "auto" }, title || "Untitled"),
    element("span", { className: "reason", dir: "auto", title: reason }, reason),
    nameOf(owner),
    element("span", { className: `status ${by ? "is-running" : "is-waiting"}` }, state),
    ago(since),
  );
}

function logged(entry) {
  const { at, operator, action, owner } = entry;
  const whose = owner && opener(entry, "", "a conversation of ", nameOf(owner));
  return element(
    "div",
    { className: "entry" },
    element("span", {}, element("b", {}, nameOf(operator)), ` ${ACTIONS[action] ?? action} `, whose),
    element("time", { dateTime: at, title: at }, moment(at)),
  );
}

/** The start of the reader's own day, so many days ago. */
function midnight(daysAgo) {
  const day = new Date();
  day.setHours(-24 * (Number(daysAgo) || 0), 0, 0, 0);
  return day.toJSON();
}
