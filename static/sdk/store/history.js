/** @import { ConversationEvent, Message, Slice } from "../types.js" */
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
/** The server takes 200, but does not shorten such a page if its messages are long. */
const SEQS_PER_REQUEST = 50;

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
  /** @type {ConversationEvent[]} A send's answer, or a channel's event, may bring a message after it was hidden. */
  #concealments = [];
  /** Where the first imported batch that the window does not reflect begins. Nothing from there on is added to it. */
  #importSeq = Infinity;
  #mustCatchUp = false;
  /** A purge has taken messages, and may have left too few to scroll. */
  #mustRefill = false;
  /**
   * The page that was last asked for. `again` is for the messages that the window has.
   * @type {{before?: number, after?: number, around?: number | undefined, again?: true}}
   */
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

  get lacksImport() {
    return this.#importSeq < Infinity;
  }

  /** Has the window read again if an import has changed it, as soon as it has a subscriber. */
  catchUp() {
    this.mutate(() => {
      this.#mustCatchUp = this.lacksImport;
    });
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
    if (this.#mustCatchUp && this.isLoaded && this.refCount > 0 && !this.isLoading && !this.error) {
      this.#query = this.isFollowed && !this.hasNewer ? {} : { again: true };
      this.load();
    }
    if (this.#mustRefill && this.isLoaded && this.refCount > 0 && !this.isLoading && !this.error) this.#refill();
    super.reconcile();
  }

  /** @param {ConversationEvent} event */
  apply(event) {
    if (event.type === "history.imported") return this.#noteImport(event.seq ?? 0);
    if (event.type === "messages.hidden" || event.type.startsWith("history.")) {
      this.#concealments = [...this.#concealments, event].slice(-CONCEALMENTS_KEPT);
    }
    this.mutate(() => {
      if (event.type === "message.created" && event.data.message) this.#put(event.data.message);
      amend(this.copies, event, this.context.client.user);
      for (const { seq, purged } of this.copies.values()) if (purged) this.#mustRefill = this.copies.delete(seq);
      const change = this.#thread === undefined && memberEventOf(event);
      if (change && this.#takes(change.seq)) this.memberEvents.set(change.seq, change);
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
    if (this.#query.again) return this.#fetchAgain();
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

  #refill() {
    this.#mustRefill = this.copies.size < PAGE && (this.hasOlder || this.hasNewer);
    if (this.#mustRefill) this.extend(this.hasOlder ? "older" : "newer");
  }

  /** Keeps the reader's place after an import: the reply counts are renewed, and the new messages lie beyond the end. */
  async #fetchAgain() {
    const seqs = [...this.copies.keys()];
    /** @type {Message[]} */
    const fresh = [];
    for (let at = 0; at < seqs.length; at += SEQS_PER_REQUEST) {
      const page = await this.context.client.listMessages(this.#id, { seqs: seqs.slice(at, at + SEQS_PER_REQUEST) });
      fresh.push(...page.items);
    }
    return () => {
      for (const message of fresh)
        if (this.copies.has(message.seq) && !message.purged) this.copies.set(message.seq, message);
      if (!this.hasNewer) this.#last = Math.max(this.#importSeq, ...seqs);
      [this.#importSeq, this.#mustCatchUp] = [Infinity, false];
    };
  }

  /** @param {number} seq */
  #noteImport(seq) {
    this.mutate(() => {
      if (seq > this.#fetchedSeq) this.#importSeq = Math.min(this.#importSeq, seq);
    });
  }

  #empty() {
    this.copies.clear();
    this.memberEvents.clear();
    [this.#first, this.#last] = [0, Infinity];
    [this.#importSeq, this.#mustCatchUp] = [Infinity, false];
  }

  /** @param {number} seq That of a new event. */
  #takes(seq) {
    return this.#covers(seq) && seq < this.#importSeq;
  }

  /** @param {number} seq */
  #covers(seq) {
    return this.isLoaded && this.#first <= seq && seq <= this.#last;
  }

  /** @param {Message} message A new one. */
  #put(message) {
    const { seq } = message;
    const belongs = this.#takes(seq) && (this.#thread === undefined || message.thread === this.#thread);
    if (
      !belongs ||
      message.purged ||
      seq <= this.#fetchedSeq ||
      this.#concealments.some((event) => conceals(event, seq))
    )
      return;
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
