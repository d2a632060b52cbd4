/** @import { ChatEvent, HistoryQuery, Message, Tidings } from "../../sdk/tidings.js" */
/** @import { Expiry } from "./expiry.js" */
import { amend, keepNewer } from "./amend.js";

const PAGE = 50;
/** Past this, the far end is let go, so that scrolling through any history takes the same memory. */
const KEPT_MAX = 300;

/** A stretch of a conversation's messages, or of a thread's, with no gap. It grows either way and follows events. */
export class History {
  #client;
  #changed;
  /** @type {Map<number, Message>} */
  #shown = new Map();
  /** @type {Map<number, Message>} Quoted messages and roots outside the stretch. */
  #cited = new Map();
  /** @type {Set<number>} */
  #asked = new Set();
  /** @type {Set<ChatEvent[]>} For each request under way, the events since it began. Its answer may predate them. */
  #recordings = new Set();
  /** Rises with each jump, which voids the pages that are on their way. */
  #jumps = 0;
  /** @type {(() => void) | undefined} */
  #again;
  isLoaded = false;
  isLoading = false;
  hasOlder = false;
  hasNewer = false;
  /** While the reader is further back, new messages must not push out what they are reading. */
  isFollowed = true;
  /** @type {unknown} */
  problem;

  /**
   * @param {Tidings} client
   * @param {string} conversation
   * @param {number | undefined} thread
   * @param {() => void} changed
   */
  constructor(client, conversation, thread, changed) {
    this.#client = client;
    this.#changed = changed;
    this.conversation = conversation;
    this.thread = thread;
  }

  get messages() {
    return [...this.#shown.values()].sort((a, b) => a.seq - b.seq);
  }

  /** @param {number} seq */
  has(seq) {
    return this.#shown.has(seq);
  }

  /**
   * Any message of the conversation, once it has been fetched and if the user may see it.
   * @param {number} seq
   */
  find(seq) {
    const known = this.#shown.get(seq) ?? this.#cited.get(seq);
    if (!known && !this.#asked.has(seq)) {
      this.#asked.add(seq);
      const keep = (/** @type {Message[]} */ items) => items.map((message) => keepNewer(this.#cited, message));
      // After other failures, it is asked for again when the connection returns.
      this.#fetch({ seqs: [seq] }, keep).catch(({ code }) => {
        if (code === "rate_limited" && this.#asked.delete(seq)) this.#changed();
      });
    }
    return known;
  }

  /** @param {number} [around] The latest page without it. */
  jump(around) {
    this.#jumps++;
    return this.#load({ around }, (hasMore) => {
      this.#shown.clear();
      this.hasOlder = hasMore;
      this.hasNewer = hasMore && around !== undefined;
    });
  }

  /** @param {"older" | "newer"} side */
  extend(side) {
    const { messages } = this;
    // All of the stretch has expired, so there is no end to continue from.
    if (messages.length === 0) return this.jump();
    const query = side === "older" ? { before: messages[0]?.seq } : { after: messages.at(-1)?.seq };
    return this.#load(query, (hasMore) => {
      if (side === "older") this.hasOlder = hasMore;
      else this.hasNewer = hasMore;
    });
  }

  /** @param {Expiry} expiry */
  dropExpired(expiry) {
    for (const messages of [this.#shown, this.#cited]) {
      for (const [seq, message] of messages) if (expiry.isOver(message)) messages.delete(seq);
    }
  }

  /** Repeats what failed. */
  retry() {
    this.#asked.clear();
    if (this.problem) this.#again?.();
  }

  /** @param {ChatEvent} event */
  apply(event) {
    for (const recording of this.#recordings) recording.push(event);
    this.#applyNow(event);
  }

  /** @param {Message} message A new one. */
  put(message) {
    const belongs = this.thread === undefined || message.thread === this.thread;
    const isBefore = this.hasOlder && message.seq < Math.min(...this.#shown.keys());
    if (!belongs || !this.isLoaded || this.hasNewer || isBefore) return;
    keepNewer(this.#shown, message);
    // A page that is on its way continues from an end, which must still be there.
    if (!this.isLoading) this.#trim(this.isFollowed ? "older" : "newer");
  }

  /** @param {ChatEvent} event */
  #applyNow(event) {
    if (event.type === "message.created" && event.data.message) this.put(event.data.message);
    for (const messages of [this.#shown, this.#cited]) amend(messages, event, this.#client.user);
  }

  /**
   * @param {HistoryQuery} query
   * @param {(hasMore: boolean) => void} prepare
   */
  async #load(query, prepare) {
    const jumps = this.#jumps;
    this.isLoading = true;
    this.problem = undefined;
    this.#again = () => this.#load(query, prepare);
    this.#changed();
    try {
      await this.#fetch({ ...query, thread: this.thread, limit: PAGE }, (items, hasMore) => {
        if (jumps !== this.#jumps) return;
        prepare(hasMore);
        this.isLoaded = true;
        for (const message of items) keepNewer(this.#shown, message);
        this.#trim(query.before ? "newer" : "older");
      });
    } catch (error) {
      if (jumps === this.#jumps) this.problem = error;
    }
    if (jumps === this.#jumps) this.isLoading = false;
    this.#changed();
  }

  /**
   * @param {HistoryQuery} query
   * @param {(items: Message[], hasMore: boolean) => void} keep
   */
  async #fetch(query, keep) {
    /** @type {ChatEvent[]} */
    const recording = [];
    this.#recordings.add(recording);
    try {
      const { items, has_more } = await this.#client.listMessages(this.conversation, query);
      keep(items, has_more);
      for (const event of recording) this.#applyNow(event);
      this.#changed();
    } finally {
      this.#recordings.delete(recording);
    }
  }

  /** @param {"older" | "newer"} side */
  #trim(side) {
    if (this.#shown.size <= KEPT_MAX) return;
    const seqs = this.messages.map((message) => message.seq);
    for (const seq of side === "older" ? seqs.slice(0, -KEPT_MAX) : seqs.slice(KEPT_MAX)) this.#shown.delete(seq);
    if (side === "older") this.hasOlder = true;
    else this.hasNewer = true;
    if (this.#cited.size > KEPT_MAX) this.#cited.clear();
    this.#asked.clear();
  }
}
