/** @import { ConversationEvent, Message } from "../types.js" */
/** @import { IsPast } from "./clock.js" */
/** @import { Context } from "./context.js" */
import { amend, copiesOf } from "./amend.js";
import { isPassing, Resource } from "./resource.js";

const TYPING_PAUSE_MS = 200;
const PAGE = 30;
/** A page may be empty and not the last. */
const PAGES_MAX = 5;
const HITS_MAX = 1000;
/** The index takes a second or two to learn of an edit. */
const RECHECK_AFTER_MS = 3000;

/** The hits of one query, newest first. */
export class Search extends Resource {
  #q;
  /** @type {Message[]} */
  hits = [];
  /** @type {string | null | undefined} */
  #next;
  /** @type {Map<string, () => void>} Cancels the check that is due for an edited hit. */
  #rechecks = new Map();

  /**
   * @param {Context} context
   * @param {string} q
   */
  constructor(context, q) {
    super(context);
    this.#q = q;
  }

  get hasMore() {
    return Boolean(this.#next) && this.hits.length < HITS_MAX;
  }

  async loadMore() {
    if (!this.isLoading && (this.hasMore || this.error)) await this.load();
  }

  /** @param {ConversationEvent} event */
  apply(event) {
    const id = event.conversation_id;
    this.mutate(() => {
      const copies = copiesOf(this.hits.filter((hit) => hit.conversation_id === id));
      amend(copies, event, this.context.client.user);
      this.hits = this.hits.flatMap((hit) => (hit.conversation_id === id ? (copies.get(hit.seq) ?? []) : hit));
      const edited = event.type === "message.edited" && copies.get(event.data.message?.seq ?? 0);
      if (edited) this.#planRecheck(edited);
    });
  }

  /** @param {string} conversation One that the user has left. */
  forget(conversation) {
    this.mutate(() => {
      this.hits = this.hits.filter((hit) => hit.conversation_id !== conversation);
    });
  }

  /** @param {IsPast} isPast */
  sweep(isPast) {
    this.hits = this.hits.filter((hit) => !isPast(hit.expires_at));
  }

  /** @override */
  clear() {
    this.hits = [];
    this.#next = undefined;
    for (const cancel of this.#rechecks.values()) cancel();
    this.#rechecks.clear();
  }

  /**
   * @override
   * @param {() => boolean} isWanted
   */
  async fetch(isWanted) {
    const { client, clock } = this.context;
    /** @type {{items: Message[], next: string | null | undefined}} */
    let page = { items: [], next: this.#q ? this.#next : null };
    if (page.next === undefined) await clock.pause(TYPING_PAUSE_MS);
    for (let pages = 0; pages < PAGES_MAX && page.items.length === 0 && page.next !== null && isWanted(); pages++) {
      page = await client.search({ q: this.#q, cursor: page.next, limit: PAGE });
    }
    return () => {
      this.hits = [...this.hits, ...page.items].slice(0, HITS_MAX);
      this.#next = page.next;
    };
  }

  /**
   * Only the server knows what a query matches, so an edited hit stays until it has been asked.
   * @param {Message} hit
   */
  #planRecheck(hit) {
    const { conversation_id, seq } = hit;
    const key = `${conversation_id} ${seq}`;
    const cancel = this.context.clock.after(RECHECK_AFTER_MS, async () => {
      const matches = await this.#matches(hit).catch((error) => (isPassing(error) ? undefined : true));
      if (this.#rechecks.get(key) !== cancel) return;
      this.#rechecks.delete(key);
      if (matches === undefined) this.#planRecheck(hit);
      if (matches !== false) return;
      this.hits = this.hits.filter((one) => one.conversation_id !== conversation_id || one.seq !== seq);
      this.context.changed();
    });
    this.#rechecks.get(key)?.();
    this.#rechecks.set(key, cancel);
  }

  /** @param {Message} hit */
  async #matches({ conversation_id, seq }) {
    /** @type {string | undefined} */
    let cursor;
    for (let pages = 0; pages < PAGES_MAX; pages++) {
      const { items, next } = await this.context.client.search({ q: this.#q, conversation_id, cursor, limit: 200 });
      if (next === null || items.some((one) => one.seq <= seq)) return items.some((one) => one.seq === seq);
      cursor = next;
    }
    return true;
  }
}
