// Hears when a person joins a conversation, writes in it or leaves it.

import { takeover } from "./api.js";
import { frames } from "./events.js";
import { pause } from "./polling.js";

const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 15_000;

/**
 * Calls `onNews` with the name and data of each event after the turn `lastId`. A tab that is out of
 * sight hangs up, since a browser has only six connections to a server.
 */
export async function watchTakeover(id, lastId, onNews, left) {
  for (let ms = FIRST_PAUSE_MS; !left.aborted; ms = Math.min(2 * ms, LONGEST_PAUSE_MS)) {
    const listening = new AbortController();
    const signal = AbortSignal.any([listening.signal, left]);
    const changed = new Promise((resolve) => {
      document.addEventListener("visibilitychange", resolve, { signal });
    }).then(() => listening.abort());
    try {
      if (document.hidden) await changed;
      for await (const frame of frames(await takeover(id, lastId, signal))) {
        ms = FIRST_PAUSE_MS;
        lastId = frame.id ?? lastId;
        onNews(frame.event, JSON.parse(frame.data));
      }
    } catch (error) {
      if (!error.retriable) return;
      ms = Math.max(ms, error.waitMs ?? 0);
    }
    await Promise.race([pause(ms), changed]);
    listening.abort();
  }
}
