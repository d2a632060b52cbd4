/** @import { ConversationEvent, Message } from "../types.js" */
/** @import { Copies } from "./amend.js" */
/** @import { Context } from "./context.js" */
import { amend } from "./amend.js";
import { LruCache } from "./lru-cache.js";
import { Resource } from "./resource.js";

const IDLE_MAX = 300;
/** The server takes 200, but does not shorten such a page if its messages are long. */
const PER_REQUEST = 50;

/** Single messages of a conversation, such as quotes and roots, wherever its windows are. */
export class SingleMessages extends Resource {
  #id;
  #findInWindows;
  /** @type {Copies} */
  copies = new Map();
  wanted = new LruCache(IDLE_MAX, (/** @type {number} */ seq) => ({ seq, refCount: 0, isKnown: false }));

  /**
   * @param {Context} context
   * @param {string} id
   * @param {(seq: number) => Message | undefined} findInWindows
   */
  constructor(context, id, findInWindows) {
    super(context);
    this.#id = id;
    this.#findInWindows = findInWindows;
  }

  get #missing() {
    return this.wanted.values.filter(({ refCount, isKnown }) => refCount > 0 && !isKnown);
  }

  /** @override */
  reconcile() {
    for (const { seq } of this.wanted.evict()) this.copies.delete(seq);
    for (const entry of this.#missing) {
      const message = this.#findInWindows(entry.seq);
      if (message) this.copies.set(entry.seq, message);
      entry.isKnown = Boolean(message);
    }
    if (this.#missing.length > 0 && !this.isLoading && !this.error) this.load();
  }

  /** @override */
  retry() {
    if (this.error) this.cancel();
  }

  /** @param {ConversationEvent} event */
  apply(event) {
    this.mutate(() => {
      amend(this.copies, event, this.context.client.user);
      // It was asked for before it existed, as happens after the database has lost commits.
      const entry = event.type === "message.created" && this.wanted.get(event.seq ?? 0);
      if (entry && !this.copies.has(entry.seq)) entry.isKnown = false;
    });
  }

  /** Has them all read again after an import. Meanwhile the old copies show. */
  catchUp() {
    this.mutate(() => {
      for (const entry of this.wanted.values) entry.isKnown = false;
    });
  }

  /** @override */
  clear() {
    this.copies.clear();
    for (const entry of this.wanted.values) entry.isKnown = false;
  }

  /** @override */
  async fetch() {
    const asked = this.#missing.slice(0, PER_REQUEST);
    const { items } = await this.context.client.listMessages(this.#id, { seqs: asked.map(({ seq }) => seq) });
    return () => {
      for (const entry of asked) entry.isKnown = true;
      for (const message of items) if (this.wanted.get(message.seq)) this.copies.set(message.seq, message);
    };
  }
}
