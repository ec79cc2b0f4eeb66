// Reads one turn's events to its end, across any number of dropped connections.

import { ApiError, join, parseJson } from "./api.js";
import { clearNotice, showProgress } from "./notices.js";
import { pause } from "./polling.js";
import { createParser } from "./vendor/eventsource-parser.js";
import { duration } from "./wording.js";

// The server writes at least every 15 seconds, so a longer silence is a dead connection.
const SILENCE_MS = 40_000;
const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 5000;

/** Yields `[name, data]` for each event, once. */
export async function* turnEvents(response, signal) {
  let sessionId, lastId;
  while (response.status !== 204) {
    let cause = "The connection dropped.";
    for await (const { id, event, data } of frames(response)) {
      signal.throwIfAborted();
      const fields = parseJson(data);
      sessionId ??= fields.session_id;
      lastId = id;
      // The turn has not ended: it goes on once the server is back.
      if (event === "error" && fields.error === "not_ready" && !id.endsWith(":end")) {
        cause = "The server is restarting.";
        continue;
      }
      yield [event, fields];
      if (event === "stream_end" || event === "error") return;
    }
    if (!lastId) throw new ApiError();
    response = await rejoin(sessionId, lastId, cause, signal);
  }
}

async function rejoin(sessionId, lastId, cause, signal) {
  for (let ms = FIRST_PAUSE_MS; ; ms = Math.min(2 * ms, LONGEST_PAUSE_MS)) {
    signal.throwIfAborted();
    showProgress(`${cause} Reconnecting…`);
    await pause(ms);
    try {
      const response = await join(sessionId, lastId, signal);
      clearNotice();
      return response;
    } catch (error) {
      if (!error.retriable) throw error;
      if (!error.waitMs) continue;
      showProgress(`${cause} The server asks for a wait of ${duration(error.waitMs)}.`);
      await pause(error.waitMs);
    }
  }
}

/** Ends when the connection does, for whatever reason. */
export async function* frames(response) {
  const parsed = [];
  const parser = createParser({ onEvent: (frame) => parsed.push(frame) });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (;;) {
    const watchdog = setTimeout(() => reader.cancel(), SILENCE_MS);
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    clearTimeout(watchdog);
    if (done) return;
    parser.feed(value);
    yield* parsed.splice(0);
  }
}
