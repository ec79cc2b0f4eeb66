// The requests for approval that the caller may answer: their count, and the dialog that lists them.

import * as api from "./api.js";
import { caller } from "./caller.js";
import { byId } from "./dom.js";
import { InboxItem } from "./inbox-item.js";

const PAGE = 20;
const dialog = byId("inbox");
const list = byId("requests");

export class Inbox {
  #items = new Map();
  #pages = 1;
  #loads = 0;
  #onAnswered;

  constructor(onAnswered) {
    this.#onAnswered = onAnswered;
    byId("open-inbox").onclick = () => {
      this.#empty();
      dialog.showModal();
      this.refresh().catch(() => {});
    };
    byId("close-inbox").onclick = () => dialog.close();
    dialog.onclose = () => dialog.open || this.#empty();
    byId("more-requests").onclick = async () => {
      const count = list.children.length;
      this.#pages += 1;
      await this.refresh().catch(() => {});
      list.children[count]?.focus();
    };
  }

  /** Reads the shown pages again, since any request in them may have been answered. */
  async refresh() {
    if (caller.is_visitor) return;
    const load = ++this.#loads;
    const requests = [];
    let next = "";
    try {
      for (let page = 0; page < this.#pages && next !== null; page++) {
        const read = await api.approvals(PAGE, next);
        requests.push(...read.approvals);
        next = read.next;
      }
    } catch (error) {
      byId("inbox-state").textContent = error.message;
      throw error;
    }
    if (load !== this.#loads) return;
    showCount(requests.length, next !== null);
    if (dialog.open) this.#show(requests, next !== null);
  }

  /** Nothing leaves the open list, so that no other request slides under the pointer. */
  #show(requests, hasMore) {
    const waiting = new Set(requests.map((request) => request.id));
    for (const request of requests) {
      if (this.#items.has(request.id)) continue;
      const item = new InboxItem(request, () => this.#answered());
      this.#items.set(request.id, item);
      list.append(item.node);
    }
    for (const [id, item] of this.#items) item.update(waiting.has(id));
    byId("more-requests").hidden = !hasMore;
    byId("inbox-state").textContent = requests.length ? "" : "Nothing is waiting for you.";
  }

  #answered() {
    this.refresh().catch(() => {});
    this.#onAnswered();
  }

  #empty() {
    this.#items.clear();
    this.#pages = 1;
    list.replaceChildren();
    byId("more-requests").hidden = true;
    byId("inbox-state").textContent = "Loading…";
  }
}

function showCount(count, hasMore) {
  // Somebody without roles is seldom asked, so they see no inbox until they are.
  if (count || caller.roles.length) byId("open-inbox").hidden = false;
  byId("inbox-count").textContent = count ? `${count}${hasMore ? "+" : ""}` : "";
}
