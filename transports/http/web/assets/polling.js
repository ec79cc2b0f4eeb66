// Repeats a read for as long as the page can be seen.

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** A read that fails is tried again, but no sooner than the server asks. */
export async function poll(read, intervalMs, signal) {
  for (let ms = intervalMs; ; ) {
    await pause(ms);
    if (signal?.aborted) return;
    ms = intervalMs;
    try {
      if (!document.hidden) await read();
    } catch (error) {
      ms = Math.max(intervalMs, error.waitMs ?? 0);
    }
  }
}
