// Hears when a person joins a conversation, writes in it or leaves it.
//
// A browser has only six connections to a server. So a tab that is out of sight hangs up, and of
// those in sight only the last to be used keeps its stream. The others glance at theirs.

import { takeover } from "./api.js";
import { frames } from "./events.js";
import { pause } from "./polling.js";

const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 15_000;
const GLANCE_MS = 200;
const GLANCE_PAUSE_MS = 2000;
const otherTabs = new BroadcastChannel("holodeck.listening");
let keepsStream = false;

function claimStream() {
  keepsStream = !document.hidden;
  if (keepsStream) otherTabs.postMessage(null);
}
otherTabs.onmessage = () => (keepsStream = false);

/** Calls `onNews` with the name and data of each event after the turn `lastId`. */
export async function watchTakeover(id, lastId, onNews, left) {
  claimStream();
  for (const name of ["focus", "visibilitychange"]) addEventListener(name, claimStream, { signal: left });
  for (let ms = FIRST_PAUSE_MS; !left.aborted; ms = Math.min(2 * ms, LONGEST_PAUSE_MS)) {
    const listening = new AbortController();
    const signal = AbortSignal.any([listening.signal, left]);
    const hangUp = () => listening.abort();
    const changed = new Promise((resolve) => {
      document.addEventListener("visibilitychange", resolve, { signal });
    }).then(hangUp);
    otherTabs.addEventListener("message", () => setTimeout(hangUp, GLANCE_MS), { signal });
    try {
      if (document.hidden) await changed;
      for await (const frame of frames(await takeover(id, lastId, signal))) {
        ms = keepsStream ? FIRST_PAUSE_MS : GLANCE_PAUSE_MS;
        if (!keepsStream) setTimeout(hangUp, GLANCE_MS);
        lastId = frame.id ?? lastId;
        onNews(frame.event, JSON.parse(frame.data));
      }
    } catch (error) {
      if (!error.retriable) return;
      ms = Math.max(ms, error.waitMs ?? 0);
    }
    await Promise.race([pause(ms), changed]);
    hangUp();
  }
}
