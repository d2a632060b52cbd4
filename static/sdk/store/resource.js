/** @import { Page, Paging } from "../types.js" */
/** @import { Context } from "./context.js" */
import { TidingsError } from "../errors.js";

const RETRY_MS = { first: 1000, longest: 30_000 };

/**
 * State that is fetched while it has a subscriber, one request at a time, and then follows events. A subclass gives
 * `fetch` and `clear`.
 */
export class Resource {
  refCount = 0;
  isLoaded = false;
  isLoading = false;
  /** @type {Error | undefined} */
  error;
  #isStale;
  /** @type {(() => void)[] | undefined} What has happened since the request under way began. Its answer may predate it. */
  #missed;
  #failures = 0;
  #cancelRetry = () => {};

  /**
   * @param {Context} context
   * @param {boolean} [isStale] False if it needs no first fetch.
   */
  constructor(context, isStale = true) {
    this.#isStale = isStale;
    /** @protected */
    this.context = context;
  }

  /**
   * Must change nothing itself, since the request may have been cancelled by the time it ends.
   * @protected
   * @param {() => boolean} _isWanted
   * @returns {Promise<() => void>} Applies the answer.
   */
  async fetch(_isWanted) {
    return () => {};
  }

  /** @protected */
  clear() {}

  /** Starts the request that is due. */
  reconcile() {
    if (this.refCount > 0) this.loadIfStale();
  }

  loadIfStale() {
    if (this.#isStale && !this.isLoading) this.load();
  }

  invalidate() {
    this.#isStale = true;
    this.context.changed();
  }

  retry() {
    if (this.error) this.invalidate();
  }

  /** The user has joined, so a request that failed, or is about to, may now succeed. */
  restart() {
    if (!this.error && !this.isLoading) return;
    this.cancel();
    this.invalidate();
  }

  /** Forgets what is known, and fetches it afresh. */
  reset() {
    this.cancel();
    this.isLoaded = false;
    this.clear();
    this.invalidate();
  }

  cancel() {
    this.#cancelRetry();
    this.#missed = undefined;
    this.#isStale = this.isLoading = false;
    this.error = undefined;
    this.context.changed();
  }

  /**
   * Makes a change now, and again after the answer that is on its way. It must be safe to repeat.
   * @protected
   * @param {() => void} change
   */
  mutate(change) {
    this.#missed?.push(change);
    change();
  }

  /** Takes the place of the request under way. It never rejects. */
  async load() {
    this.cancel();
    if (!this.context.isLive) return this.invalidate();
    /** @type {(() => void)[]} */
    const missed = [];
    const isWanted = () => this.#missed === missed && this.context.isLive;
    this.#missed = missed;
    this.isLoading = true;
    try {
      const commit = await this.fetch(isWanted);
      if (!isWanted()) return;
      this.isLoaded = true;
      commit();
      for (const change of missed) change();
      this.#failures = 0;
    } catch (error) {
      if (!isWanted()) return;
      this.#fail(/** @type {Error} */ (error));
    }
    this.#missed = undefined;
    this.isLoading = false;
    this.context.changed();
  }

  /** @param {Error} error */
  #fail(error) {
    this.error = error;
    if (!isPassing(error)) return;
    const { client, clock } = this.context;
    const pauseMs = Math.min(RETRY_MS.first * 2 ** this.#failures++, RETRY_MS.longest) * (0.5 + Math.random());
    // Offline, the connection's return is the cue.
    this.#cancelRetry = clock.after(pauseMs, () => client.state === "online" && this.retry());
  }
}

/** @param {unknown} error */
export function isPassing(error) {
  return error instanceof TidingsError && error.isPassing;
}

/** @param {unknown} error */
export function isGone(error) {
  return error instanceof TidingsError && error.code === "conversation_not_found";
}

/**
 * @template T
 * @param {(paging: Paging) => Promise<Page<T>>} list
 * @param {number} pagesMax
 */
export async function readPages(list, pagesMax) {
  /** @type {T[]} */
  const items = [];
  /** @type {string | null | undefined} */
  let cursor;
  for (let pages = 0; pages < pagesMax && cursor !== null; pages++) {
    const page = await list({ cursor, limit: 200 });
    items.push(...page.items);
    cursor = page.next;
  }
  return items;
}
