// Every pause and time limit of the library.

import { onAbort, throwIfAborted } from "./abort.js";
import { failure, TidingsError } from "./errors.js";

/** The default of the option `timeoutMs`. */
export const TIMEOUT_MS = 15_000;
const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 15_000;

/** Pauses that double, with jitter, so that clients which lost a server together do not return together. */
export class Backoff {
  #failures = 0;
  /** @type {(() => void) | undefined} */
  #wake;
  #stop;

  /** @param {AbortSignal} stop Makes `pause` throw. */
  constructor(stop) {
    this.#stop = stop;
  }

  /** @param {unknown} cause A `Retry-After` in it is honoured. */
  async pause(cause) {
    throwIfAborted(this.#stop);
    const ceiling = Math.min(FIRST_PAUSE_MS * 2 ** ++this.#failures, LONGEST_PAUSE_MS);
    const floor = cause instanceof TidingsError ? cause.retryAfterMs : 0;
    await new Promise((resolve) => {
      const timer = setTimeout(() => this.wake(), floor + ceiling * (0.25 + 0.75 * Math.random()));
      const unlisten = onAbort(this.#stop, () => this.wake());
      this.#wake = () => {
        clearTimeout(timer);
        unlisten();
        resolve(undefined);
      };
    });
    throwIfAborted(this.#stop);
  }

  /** Ends the pause that is under way. */
  wake() {
    this.#wake?.();
  }

  reset() {
    this.#failures = 0;
  }
}

/**
 * @template T
 * @param {number} limitMs
 * @param {string} what
 * @param {T | PromiseLike<T>} answer
 * @returns {Promise<T>}
 */
export function within(limitMs, what, answer) {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(failure("network", `${what} took over ${limitMs} ms`)), limitMs);
    Promise.resolve(answer)
      .then(resolve, reject)
      .finally(() => clearTimeout(timer));
  });
}

/**
 * Runs a task while holding a Web Lock, and rejects if that is not granted in time.
 * @template T
 * @param {string} name
 * @param {number} waitMs
 * @param {(lock: Lock | null) => T} task
 */
export function requestLock(name, waitMs, task) {
  const limit = new AbortController();
  const timer = setTimeout(() => limit.abort(), waitMs);
  return navigator.locks.request(name, { signal: limit.signal }, task).finally(() => clearTimeout(timer));
}
