/** @import { ChatEvent, Message, Slice } from "../types.js" */
/** @import { Copies } from "./amend.js" */
/** @import { Context } from "./context.js" */
/** @import { Conversations } from "./conversations.js" */
/** @import { MemberEvent } from "./types.js" */
import { TidingsError } from "../errors.js";
import { amend, conceals, keepNewer } from "./amend.js";
import { memberEventOf, readMemberEvents } from "./member-events.js";
import { Resource } from "./resource.js";

const PAGE = 50;
/** Past this, the far end is let go, so that scrolling through any history takes the same memory. */
const KEPT_MAX = 300;
const CONCEALMENTS_KEPT = 100;

/** A window on a conversation's messages, or on a thread's, with no gap. It grows either way and follows events. */
export class History extends Resource {
  #conversations;
  #id;
  #thread;
  /** @type {Copies} */
  copies = new Map();
  /** @type {Map<number, MemberEvent>} */
  memberEvents = new Map();
  /** The window has every message from `#first` through `#last`. They are 0 and infinite where the history ends. */
  #first = 0;
  #last = Infinity;
  /** A message up to this `seq` that no page had is one that the user may not see. */
  #fetchedSeq = 0;
  /** @type {ChatEvent[]} A send's answer, or a channel's event, may bring a message after it was hidden. */
  #concealments = [];
  /** @type {{before?: number, after?: number, around?: number | undefined}} The page that was last asked for. */
  #query = {};
  /** While the reader is further back, new messages must not push out what they are reading. */
  isFollowed = true;

  /**
   * @param {Context} context
   * @param {Conversations} conversations
   * @param {string} id
   * @param {number} [thread]
   */
  constructor(context, conversations, id, thread) {
    super(context);
    this.#conversations = conversations;
    this.#id = id;
    this.#thread = thread;
  }

  get hasOlder() {
    return this.#first > 0;
  }

  get hasNewer() {
    return this.#last < Infinity;
  }

  /** @param {number} [around] The latest page without it. */
  async jump(around) {
    if (around === undefined) this.isFollowed = true;
    const isThere = around === undefined ? this.isLoaded && !this.hasNewer : this.copies.has(around);
    // A page that is on its way would move the window off again.
    if (isThere) return this.cancel();
    this.#query = { around };
    await this.load();
  }

  /** @param {"older" | "newer"} side */
  async extend(side) {
    if (this.isLoading || !(side === "older" ? this.hasOlder : this.hasNewer)) return;
    this.#query = side === "older" ? { before: this.#first } : { after: this.#last };
    await this.load();
  }

  /** @override */
  reconcile() {
    if (this.refCount === 0) this.isFollowed = true;
    // A page that is due continues from an end, which must still be there.
    if (!this.isLoading) this.#trim(this.isFollowed ? "older" : "newer");
    if (this.#query.before) this.#query = this.hasOlder ? { before: this.#first } : {};
    if (this.#query.after) this.#query = this.hasNewer ? { after: this.#last } : {};
    super.reconcile();
  }

  /** @param {ChatEvent} event */
  apply(event) {
    if (event.type === "messages.hidden" || event.type.startsWith("history.")) {
      this.#concealments = [...this.#concealments, event].slice(-CONCEALMENTS_KEPT);
    }
    this.mutate(() => {
      if (event.type === "message.created" && event.data.message) this.#put(event.data.message);
      amend(this.copies, event, this.context.client.user);
      const change = this.#thread === undefined && memberEventOf(event);
      if (change && this.#covers(change.seq)) this.memberEvents.set(change.seq, change);
      if (event.type !== "history.cleared") return;
      for (const seq of this.memberEvents.keys()) if (conceals(event, seq)) this.memberEvents.delete(seq);
      if (conceals(event, this.#first - 1)) this.#first = 0;
    });
  }

  /** @param {Message} message The answer to a send. */
  noteSent(message) {
    // If it is here, its event came first, and others may have followed.
    this.mutate(() => this.copies.has(message.seq) || this.#put(message));
  }

  /** @override */
  clear() {
    this.#empty();
    this.#concealments = [];
    this.#query = {};
  }

  /** @override */
  async fetch() {
    const { client } = this.context;
    const [query, thread] = [this.#query, this.#thread];
    const { before, after, around } = query;
    const earlier = await this.#conversations.require(this.#id);
    const { items, has_more } = await client
      .listMessages(this.#id, { ...query, thread, limit: PAGE })
      .catch(emptyIfUnseen);
    const { kind, me, last_seq, last_message } = this.#conversations.get(this.#id) ?? earlier;

    const [oldest = 0, newest = Infinity] = [items[0]?.seq, items[items.length - 1]?.seq];
    // Around a message, `has_more` does not say on which side.
    const hasNewer = has_more && (after !== undefined || (around !== undefined && newest !== last_message?.seq));
    const first = after !== undefined ? after + 1 : has_more ? oldest : 0;
    const last = before !== undefined ? before - 1 : hasNewer ? newest : Infinity;
    /** @type {[number, number]} Later ones come as events. */
    const range = [Math.max(first, me.first_seq, me.cleared_seq + 1), Math.min(last, last_seq)];
    const hasMemberEvents = thread === undefined && kind !== "channel";
    const changes = hasMemberEvents ? await readMemberEvents(client, this.#id, range, items) : [];

    return () => {
      if (before === undefined && after === undefined) {
        this.#empty();
        this.#fetchedSeq = earlier.last_seq;
      }
      if (after === undefined) this.#first = first;
      if (before === undefined) this.#last = last;
      for (const message of items) keepNewer(this.copies, message);
      for (const change of changes) this.memberEvents.set(change.seq, change);
      this.#trim(before === undefined ? "older" : "newer");
    };
  }

  #empty() {
    this.copies.clear();
    this.memberEvents.clear();
    [this.#first, this.#last] = [0, Infinity];
  }

  /** @param {number} seq */
  #covers(seq) {
    return this.isLoaded && this.#first <= seq && seq <= this.#last;
  }

  /** @param {Message} message A new one. */
  #put(message) {
    const { seq } = message;
    const belongs = this.#covers(seq) && (this.#thread === undefined || message.thread === this.#thread);
    if (!belongs || seq <= this.#fetchedSeq || this.#concealments.some((event) => conceals(event, seq))) return;
    keepNewer(this.copies, message);
  }

  /** @param {"older" | "newer"} side */
  #trim(side) {
    if (this.copies.size <= KEPT_MAX && this.memberEvents.size <= KEPT_MAX) return;
    const ascending = (/** @type {Map<number, unknown>} */ map) => [...map.keys()].sort((a, b) => a - b);
    const seqs = ascending(this.copies);
    if (seqs.length > KEPT_MAX && side === "older") this.#first = seqs[seqs.length - KEPT_MAX] ?? 0;
    if (seqs.length > KEPT_MAX && side === "newer") this.#last = seqs[KEPT_MAX - 1] ?? Infinity;
    for (const map of [this.copies, this.memberEvents]) {
      for (const seq of map.keys()) if (!this.#covers(seq)) map.delete(seq);
    }
    for (const seq of ascending(this.memberEvents).slice(0, -KEPT_MAX)) this.memberEvents.delete(seq);
  }
}

/**
 * The server does not list a thread of which the user sees nothing, but a reply may still come.
 * @param {unknown} error
 * @returns {Slice<Message>}
 */
function emptyIfUnseen(error) {
  if (error instanceof TidingsError && error.code === "message_not_found") return { items: [], has_more: false };
  throw error;
}
