import { failure } from "./errors.js";

/** What the user does mostly brings a frame within this time, and then no ping is needed. */
const QUIET_MS = 1000;
/** A ping may take this long, or twice as long as the one before, until the socket counts as stalled. */
const PATIENCE_MS = 3000;
/** Waits are counted in ticks, so that time in which this program was busy or suspended is not blamed on the server. */
const TICK_MS = 500;

/**
 * @typedef {object} Listener
 * @property {() => void} ping Sends one.
 * @property {(cause: Error) => void} stalled
 * @property {() => void} recovered
 * @property {(cause: Error) => void} dead
 */

/**
 * Tells whether a socket still works, since a dead network or a hung server gives no sign. Any frame answers a ping.
 * A late answer only makes the socket stalled: it may be slow, and a new one would be no faster.
 */
export class Pulse {
  #timeoutMs;
  #listener;
  #patienceMs = PATIENCE_MS;
  #isInDoubt = false;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #quiet;
  /** @type {{waitedMs: number, ticker: ReturnType<typeof setInterval>, limit: ReturnType<typeof setTimeout>} | undefined} */
  #ping;
  isStalled = false;

  /**
   * @param {number} timeoutMs How long a ping may take until the socket counts as dead.
   * @param {Listener} listener
   */
  constructor(timeoutMs, listener) {
    this.#timeoutMs = timeoutMs;
    this.#listener = listener;
  }

  /** The user has done something: probes, unless a frame comes soon. */
  doubt() {
    this.#isInDoubt = true;
    this.#quiet ??= setTimeout(() => {
      this.#quiet = undefined;
      if (this.#isInDoubt) this.probe();
    }, QUIET_MS);
  }

  probe() {
    if (this.#ping) return;
    const silence = () => failure("network", "the server does not answer");
    const tick = () => {
      ping.waitedMs += TICK_MS;
      if (this.isStalled || ping.waitedMs < this.#patienceMs) return;
      this.isStalled = true;
      this.#listener.stalled(silence());
    };
    const limit = setTimeout(() => this.#listener.dead(silence()), this.#timeoutMs);
    const ping = { waitedMs: 0, ticker: setInterval(tick, TICK_MS), limit };
    this.#ping = ping;
    this.#listener.ping();
  }

  /** A frame has come. */
  hear() {
    if (this.#ping) this.#patienceMs = Math.max(PATIENCE_MS, 2 * this.#ping.waitedMs);
    this.#isInDoubt = false;
    this.#endPing();
    if (!this.isStalled) return;
    this.isStalled = false;
    this.#listener.recovered();
  }

  stop() {
    clearTimeout(this.#quiet);
    this.#endPing();
  }

  #endPing() {
    clearInterval(this.#ping?.ticker);
    clearTimeout(this.#ping?.limit);
    this.#ping = undefined;
  }
}
