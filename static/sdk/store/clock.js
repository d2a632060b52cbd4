/** A timer stands still while the device sleeps, and one of over 24 days would fire at once. */
const WAIT_MAX_MS = 30_000;

/** @typedef {(time: string | null | undefined) => boolean} IsPast */

/** The server's time, and all of a store's timers, so that they end together. */
export class Clock {
  #now;
  /** @type {Set<ReturnType<typeof setTimeout>>} */
  #timers = new Set();
  /** @type {Set<() => void>} */
  #pauses = new Set();
  #cancelWake = () => {};
  #isStopped = false;

  /** @param {() => number} now */
  constructor(now) {
    this.#now = now;
  }

  /** @type {IsPast} */
  isPast = (time) => Boolean(time) && Date.parse(time ?? "") <= this.#now();

  /**
   * @param {number} delayMs
   * @param {() => unknown} action
   * @returns {() => void} Cancels it.
   */
  after(delayMs, action) {
    if (this.#isStopped) return () => {};
    const cancel = () => {
      clearTimeout(timer);
      this.#timers.delete(timer);
    };
    const timer = setTimeout(() => {
      cancel();
      action();
    }, delayMs);
    this.#timers.add(timer);
    return cancel;
  }

  /**
   * It ends early when the clock stops.
   * @param {number} delayMs
   * @returns {Promise<void>}
   */
  pause(delayMs) {
    return new Promise((resolve) => {
      if (this.#isStopped) return resolve();
      this.#pauses.add(resolve);
      this.after(delayMs, () => this.#pauses.delete(resolve) && resolve());
    });
  }

  /**
   * Runs `check`, and calls `wake` when the first of the times that it asked about has come. It replaces the last sweep.
   * @param {(isPast: IsPast) => void} check
   * @param {() => void} wake
   */
  sweep(check, wake) {
    const now = this.#now();
    let waitMs = Infinity;
    check((time) => {
      const left = time ? Date.parse(time) - now : Infinity;
      if (left > 0) waitMs = Math.min(waitMs, left);
      return left <= 0;
    });
    this.#cancelWake();
    if (waitMs < Infinity) this.#cancelWake = this.after(Math.min(waitMs, WAIT_MAX_MS), wake);
  }

  stop() {
    this.#isStopped = true;
    for (const timer of this.#timers) clearTimeout(timer);
    for (const resolve of this.#pauses) resolve();
  }
}
