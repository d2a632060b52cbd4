/** @import { Page, Paging } from "../types.js" */
/** @import { IsPast } from "./clock.js" */
/** @import { Context } from "./context.js" */
import { isPassing, Resource } from "./resource.js";

const PAGE = 50;
const ITEMS_MAX = 1000;
const PER_REQUEST = 200;
/** A page may be short and not the last. */
const REQUESTS_MAX = 10;
/** So that a run of changes is read once. */
const REREAD_EVERY_MS = 500;

/**
 * @template Item
 * @typedef {object} Definition
 * @property {(paging: Paging) => Promise<Page<Item>>} list
 * @property {(item: Item) => string} keyOf
 * @property {(item: Item) => string | null | undefined} [endOf] When the item leaves the list, with no event.
 * @property {(item: Item) => string[]} [staleTimesOf] When something in it stops working, so that it must be read again.
 * @property {number} [firstPauseMs]
 */

/**
 * The first pages of a list whose events say only that it has changed. All that is shown is then read again.
 * @template Item
 */
export class PagedList extends Resource {
  #definition;
  /** @type {Item[]} */
  #items = [];
  /** @type {string | null | undefined} */
  #next;
  #wantedCount = PAGE;
  /** Rises whenever the list may have changed. `#items` can be continued only if they were read at this version. */
  #version = 1;
  #readVersion = 0;
  #readAt = 0;
  /** @type {string | undefined} */
  #staleAt;

  /**
   * @param {Context} context
   * @param {Definition<Item>} definition
   */
  constructor(context, definition) {
    super(context);
    this.#definition = definition;
  }

  /** A refusal means that the user may no longer see them. */
  get #isRefused() {
    return this.error !== undefined && !isPassing(this.error);
  }

  get items() {
    const { endOf } = this.#definition;
    return this.#isRefused ? [] : this.#items.filter((item) => !this.context.clock.isPast(endOf?.(item)));
  }

  get hasMore() {
    return Boolean(this.#next) && this.#items.length < ITEMS_MAX && !this.#isRefused;
  }

  async loadMore() {
    if (!this.hasMore && !this.error) return;
    if (this.hasMore) this.#wantedCount = Math.min(this.#items.length + PAGE, ITEMS_MAX);
    // It takes the place of a request under way, which may be a reread that the user knows nothing of.
    await this.load();
  }

  /** @override */
  invalidate() {
    this.#version++;
    super.invalidate();
  }

  /** @override */
  reconcile() {
    if (this.context.clock.isPast(this.#staleAt)) {
      this.#staleAt = undefined;
      this.invalidate();
    }
    super.reconcile();
  }

  /** @param {IsPast} isPast */
  sweep(isPast) {
    isPast(this.#staleAt);
    for (const item of this.#items) isPast(this.#definition.endOf?.(item));
  }

  /** @override */
  clear() {
    this.#items = [];
    this.#next = this.#staleAt = undefined;
  }

  /**
   * @override
   * @param {() => boolean} isWanted
   */
  async fetch(isWanted) {
    const { list, keyOf, staleTimesOf, firstPauseMs = 0 } = this.#definition;
    const { clock } = this.context;
    const sinceMs = Math.abs(Date.now() - this.#readAt);
    const isContinued = this.#version === this.#readVersion;
    const pauseMs = isContinued ? 0 : this.isLoaded ? REREAD_EVERY_MS - sinceMs : firstPauseMs;
    if (pauseMs > 0) await clock.pause(pauseMs);

    const version = isContinued ? this.#readVersion : this.#version;
    // An item that moves between two pages comes twice.
    const items = new Map(isContinued ? this.#items.map((item) => [keyOf(item), item]) : []);
    let cursor = isContinued ? this.#next : undefined;
    for (let requests = 0; requests < REQUESTS_MAX && items.size < this.#wantedCount; requests++) {
      if (cursor === null || !isWanted()) break;
      const page = await list({ cursor, limit: Math.min(Math.max(this.#wantedCount - items.size, PAGE), PER_REQUEST) });
      for (const item of page.items) items.set(keyOf(item), item);
      cursor = page.next;
    }
    return () => {
      this.#items = [...items.values()].slice(0, ITEMS_MAX);
      [this.#next, this.#readVersion, this.#readAt] = [cursor, version, Date.now()];
      const staleTimes = this.#items.flatMap((item) => staleTimesOf?.(item) ?? []);
      // One that came stale would come so again.
      this.#staleAt = staleTimes.filter((time) => isContinued || !clock.isPast(time)).sort()[0];
    };
  }
}
