/** @import { ConversationEvent } from "../types.js" */
/** @import { IsPast } from "./clock.js" */
/** @import { Context } from "./context.js" */
/** @import { Conversations } from "./conversations.js" */
import { dropExpired } from "./amend.js";
import { History } from "./history.js";
import { LruCache } from "./lru-cache.js";
import { Pins } from "./pins.js";
import { Resource } from "./resource.js";
import { Roster } from "./roster.js";
import { SingleMessages } from "./single-messages.js";

/** What is known of a conversation that has been opened: its messages, threads, pins and members. */
export class ConversationCache {
  refCount = 0;
  #threads;

  /**
   * @param {Context} context
   * @param {Conversations} conversations
   * @param {string} id
   */
  constructor(context, conversations, id) {
    this.lookup = new Lookup(context, () => conversations.require(id));
    this.main = new History(context, conversations, id);
    this.#threads = new LruCache(1, (/** @type {number} */ root) => new History(context, conversations, id, root));
    this.singleMessages = new SingleMessages(context, id, (seq) => this.find(seq));
    this.pins = new Pins(context, id);
    this.roster = new Roster(context, id);
    /** Holds the roster for receipts, which a channel does not have. */
    this.receipts = { refCount: 0 };
    this.id = id;
  }

  /** @returns {History[]} */
  get histories() {
    return [this.main, ...this.#threads.values];
  }

  /** @returns {Resource[]} */
  get resources() {
    return [this.lookup, ...this.histories, this.singleMessages, this.pins, this.roster];
  }

  /** Its messages, in each list that has some. */
  get copies() {
    return [...this.histories, this.singleMessages, this.pins].map(({ copies }) => copies);
  }

  /** @param {number | undefined} thread */
  history(thread) {
    return thread === undefined ? this.main : this.#threads.get(thread);
  }

  /** @param {number | undefined} thread */
  openHistory(thread) {
    return thread === undefined ? this.main : this.#threads.open(thread);
  }

  /**
   * The confirmed copy of a message, if a window that is up to date has it.
   * @param {number} seq
   */
  find(seq) {
    return this.histories.find(({ copies, lacksImport }) => !lacksImport && copies.has(seq))?.copies.get(seq);
  }

  /** An import adds messages and pins, moves read marks, and changes the reply count of any earlier message. */
  catchUp() {
    for (const resource of [...this.histories, this.singleMessages]) resource.catchUp();
    for (const resource of [this.pins, this.roster]) resource.invalidate();
  }

  /** @param {ConversationEvent} event */
  apply(event) {
    for (const resource of [...this.histories, this.singleMessages, this.pins, this.roster]) resource.apply(event);
  }

  /** @param {boolean} hasReceipts */
  reconcile(hasReceipts) {
    for (const thread of this.#threads.evict()) thread.cancel();
    for (const resource of this.resources) resource.reconcile();
    if (hasReceipts && this.receipts.refCount > 0) this.roster.loadIfStale();
  }

  /** @param {IsPast} isPast */
  sweep(isPast) {
    for (const copies of this.copies) dropExpired(copies, isPast);
    for (const { silenced_until } of this.roster.members) isPast(silenced_until);
  }
}

/** Finds out whether the user is in a conversation that the inbox has not listed. */
class Lookup extends Resource {
  #require;

  /**
   * @param {Context} context
   * @param {() => Promise<unknown>} require
   */
  constructor(context, require) {
    super(context);
    this.#require = require;
  }

  /** @override */
  async fetch() {
    await this.#require();
    return () => {};
  }
}
