/** @import { Api, Message } from "../../sdk/tidings.js" */

/** A timer stands still while the device sleeps, and one of over 24 days would fire at once. */
const WAIT_MAX_MS = 30_000;

/** Tells which messages have expired, and calls back when the next of those that it was asked about does. */
export class Expiry {
  #client;
  #changed;
  #wakeAt = Infinity;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;

  /**
   * @param {Pick<Api, "serverNow">} client
   * @param {() => void} changed Must ask again about every message that is still held.
   */
  constructor(client, changed) {
    this.#client = client;
    this.#changed = changed;
  }

  /** @param {Message | null | undefined} message */
  isOver(message) {
    if (!message?.expires_at) return false;
    const left = Date.parse(message.expires_at) - this.#client.serverNow();
    if (left > 0) this.#wakeIn(Math.min(left, WAIT_MAX_MS));
    return left <= 0;
  }

  /** @param {number} delayMs */
  #wakeIn(delayMs) {
    const at = performance.now() + delayMs;
    if (at >= this.#wakeAt) return;
    clearTimeout(this.#timer);
    this.#wakeAt = at;
    this.#timer = setTimeout(() => {
      this.#wakeAt = Infinity;
      this.#changed();
    }, delayMs);
  }
}
