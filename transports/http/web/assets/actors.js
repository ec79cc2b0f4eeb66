// The panel of the server's session actors, read from /stats while it can be seen.

import { stats } from "./api.js";
import { caller } from "./caller.js";
import { byId, element } from "./dom.js";
import { poll } from "./polling.js";

const INTERVAL_MS = 2000;
const MOST_SLOTS = 24;
const panel = byId("actors");

export function watchActors() {
  panel.hidden = !caller.may_see_stats;
  byId("sidebar").ontoggle = showActors;
  showActors();
  poll(showActors, INTERVAL_MS);
}

export async function showActors() {
  if (document.hidden || !panel.offsetParent) return;
  const counts = await stats().catch(() => null);
  for (const cell of panel.querySelectorAll("[data-count]")) {
    cell.textContent = counts?.[cell.dataset.count].toLocaleString() ?? "–";
  }
  const { busy = 0, idle = 0, max_sessions: most = MOST_SLOTS } = counts ?? {};
  byId("capacity").textContent = counts
    ? `${(busy + idle).toLocaleString()} of ${most.toLocaleString()} awake`
    : "Offline";
  // A slot is one actor until there are too many, and then a share of them.
  const share = Math.max(1, (busy + idle) / MOST_SLOTS);
  const slots = Array.from({ length: Math.min(most, MOST_SLOTS) }, (_, slot) => {
    const actor = slot * share;
    return element("i", { className: actor < busy ? "busy" : actor < busy + idle ? "idle" : "" });
  });
  byId("slots").replaceChildren(...slots);
}
