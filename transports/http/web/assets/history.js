// The list of conversations, a page at a time, with a way to delete each.

import * as api from "./api.js";
import { byId, element, iconButton } from "./dom.js";
import { announce, showError } from "./notices.js";

const PAGE = 30;
const DAY_MS = 86_400_000;
const list = byId("conversations");

export class History {
  #pages = 1;
  #loads = 0;
  #shown = "";
  #currentId = "";
  #onDeleted;

  constructor(onDeleted) {
    this.#onDeleted = onDeleted;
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
    let next = "";
    for (let page = 0; page < this.#pages && next !== null; page++) {
      const read = await api.sessions(PAGE, next);
      sessions.push(...read.sessions);
      next = read.next;
    }
    if (load !== this.#loads) return;
    byId("older").hidden = next === null;
    this.#show(sessions.map((s) => ({ id: s.session_id, title: s.title, age: age(s.updated_at) })));
  }

  select(id) {
    this.#currentId = id;
    for (const link of list.querySelectorAll("a")) {
      link.ariaCurrent = link.hash === address(id) ? "page" : null;
    }
  }

  #show(entries) {
    if (this.#shown === JSON.stringify(entries)) return;
    this.#shown = JSON.stringify(entries);
    const focused = list.contains(document.activeElement) && document.activeElement.hash;
    const groups = [...Map.groupBy(entries, (entry) => entry.age)].flatMap(([name, group]) => [
      element("h2", {}, name),
      element("ul", {}, ...group.map((entry) => this.#item(entry))),
    ]);
    list.replaceChildren(...groups);
    [...list.querySelectorAll("a")].find((link) => link.hash === focused)?.focus();
    this.select(this.#currentId);
  }

  #item({ id, title }) {
    title ||= "Untitled";
    return element(
      "li",
      {},
      element("a", { href: address(id), title, dir: "auto" }, title),
      iconButton("bin", `Delete ${title}`, () => this.#confirm(id, title)),
    );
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

export const address = (id) => `#${new URLSearchParams({ session: id })}`;
export const addressedId = () => new URLSearchParams(location.hash.slice(1)).get("session") ?? "";

function age(timestamp) {
  const days = Math.ceil((new Date().setHours(0, 0, 0, 0) - Date.parse(timestamp)) / DAY_MS);
  if (days <= 0) return "Today";
  if (days === 1) return "Yesterday";
  return days <= 7 ? "Past week" : "Earlier";
}
