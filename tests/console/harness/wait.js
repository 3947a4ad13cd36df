import { setTimeout as sleep } from "node:timers/promises";

/** Only a test that fails waits this long. */
export const PATIENCE_MS = 30_000;
const LOOK_EVERY_MS = 50;

/**
 * Repeats `check` until it throws no more.
 * @type {<T>(check: () => Promise<T>) => Promise<T>}
 */
export async function eventually(check) {
  const deadline = performance.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (performance.now() > deadline) throw error;
      await sleep(LOOK_EVERY_MS);
    }
  }
}
