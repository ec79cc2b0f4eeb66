// The list of conversations, a page at a time, with ways to search, rename and delete them.

import * as api from "./api.js";
import { byId, element, iconButton } from "./dom.js";
import { announce, showError } from "./notices.js";

const PAGE = 30;
const TYPING_PAUSE_MS = 150;
const DAY_MS = 86_400_000;
const list = byId("conversations");

export class History {
  #pages = 1;
  #loads = 0;
  #shown = "";
  #currentId = "";
  #typing = 0;
  #onDeleted;
  #onRenamed;

  constructor(onDeleted, onRenamed) {
    this.#onDeleted = onDeleted;
    this.#onRenamed = onRenamed;
    byId("search").oninput = () => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(() => this.#search(), TYPING_PAUSE_MS);
    };
    // Escape empties the box, and must not also stop a reply.
    byId("search").onkeydown = (event) => {
      if (event.target.value) event.stopPropagation();
    };
    byId("older").onclick = async () => {
      const count = list.querySelectorAll("a").length;
      this.#pages += 1;
      await this.refresh().catch((error) => showError(error.message));
      list.querySelectorAll("a")[count]?.focus();
    };
  }

  /** Reads the shown pages again, since a conversation moves to the top whenever it is used. */
  async refresh() {
    const load = ++this.#loads;
    const sessions = [];
    const words = byId("search").value.trim();
    let next = "";
    let titlesOnly = false;
    for (let page = 0; page < this.#pages && next !== null; page++) {
      const read = await api.sessions(PAGE, next, words);
      sessions.push(...read.sessions);
      next = read.next;
      titlesOnly = read.titles_only;
    }
    if (load !== this.#loads) return;
    byId("older").hidden = next === null;
    showSearchState(words ? found(sessions.length, next !== null, titlesOnly) : "");
    this.#show(
      sessions.map(({ session_id: id, title, updated_at, excerpt, message_id: branch }) => {
        return { id, title, excerpt, branch, age: age(updated_at) };
      }),
    );
  }

  get words() {
    return byId("search").value.toLowerCase().match(/\S+/g) ?? [];
  }

  /** For another agent. */
  empty() {
    this.#loads++;
    this.#pages = 1;
    byId("search").value = "";
    this.#show([]);
  }

  select(id) {
    this.#currentId = id;
    for (const link of list.querySelectorAll("a")) {
      link.ariaCurrent = addressed(link.hash).id === id ? "page" : null;
    }
  }

  #search() {
    this.#pages = 1;
    this.refresh().catch((error) => showSearchState(error.message));
  }

  #show(entries) {
    if (this.#shown === JSON.stringify(entries)) return;
    this.#shown = JSON.stringify(entries);
    const row = document.activeElement.closest("#conversations li");
    const place = row && [...row.children].indexOf(document.activeElement);
    const groups = [...Map.groupBy(entries, (entry) => entry.age)].flatMap(([name, group]) => [
      element("h2", {}, name),
      element("ul", {}, ...group.map((entry) => this.#item(entry))),
    ]);
    list.replaceChildren(...groups);
    if (row) linkTo(addressed(row.firstChild.hash).id)?.parentNode.children[place].focus();
    this.select(this.#currentId);
  }

  #item({ id, title, excerpt, branch }) {
    title ||= "Untitled";
    return element(
      "li",
      {},
      element("a", { href: address(id, branch), title, dir: "auto" }, title),
      iconButton("rename", `Rename ${title}`, () => this.#askForTitle(id, title)),
      iconButton("bin", `Delete ${title}`, () => this.#confirm(id, title)),
      excerpt && element("small", { dir: "auto" }, excerpt),
    );
  }

  #askForTitle(id, title) {
    const [dialog, field] = [byId("rename-dialog"), byId("new-title")];
    field.value = title;
    byId("rename-refused").textContent = "";
    byId("keep-title").onclick = () => dialog.close();
    dialog.onsubmit = async (event) => {
      event.preventDefault();
      try {
        await api.rename(id, field.value);
        this.#onRenamed(id, field.value.trim());
        await this.refresh();
      } catch (error) {
        byId("rename-refused").textContent = error.message;
        return;
      }
      dialog.close();
      announce("Renamed.");
      // With its new title, it may no longer be among what the search finds.
      (linkTo(id) ?? byId("search")).focus();
    };
    // On a phone, a modal dialog closes the sidebar, so the focus cannot return to the list.
    const inPopover = byId("sidebar").matches(":popover-open");
    dialog.onclose = () => inPopover && byId("menu").focus();
    dialog.showModal();
    field.select();
    field.scrollLeft = 0;
  }

  #confirm(id, title) {
    const dialog = byId("delete-dialog");
    byId("doomed").textContent = title;
    dialog.returnValue = "";
    dialog.onclose = () => dialog.returnValue === "delete" && this.#delete(id);
    dialog.showModal();
  }

  async #delete(id) {
    try {
      await api.remove(id);
      this.#onDeleted(id);
      announce("Deleted.");
      await this.refresh();
    } catch (error) {
      showError(error.message, () => this.#delete(id));
    }
  }
}

/** `branch` is a turn, at which the conversation opens. */
export function address(session, branch) {
  return `#${new URLSearchParams({ session, ...(branch && { branch }) })}`;
}

export function addressed(hash = location.hash) {
  const fields = new URLSearchParams(hash.slice(1));
  return { id: fields.get("session") ?? "", branch: fields.get("branch") ?? "" };
}

function linkTo(id) {
  return [...list.querySelectorAll("a")].find((link) => addressed(link.hash).id === id);
}

function found(count, hasMore, titlesOnly) {
  const amount = count ? `${count}${hasMore ? "+" : ""} found.` : "Nothing found.";
  return titlesOnly ? `${amount} This server searches titles only.` : amount;
}

/** A screen reader would say the same text again. */
function showSearchState(text) {
  if (byId("search-state").textContent !== text) byId("search-state").textContent = text;
}

function age(timestamp) {
  const days = Math.ceil((new Date().setHours(0, 0, 0, 0) - Date.parse(timestamp)) / DAY_MS);
  if (days <= 0) return "Today";
  if (days === 1) return "Yesterday";
  return days <= 7 ? "Past week" : "Earlier";
}
