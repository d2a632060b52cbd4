/** @import { Message, Signal } from "../types.js" */
/** @import { Context } from "./context.js" */
import { LruCache } from "./lru-cache.js";
import { isStreaming } from "./rules.js";
import { Stream } from "./stream.js";

/** Streams of which the store holds no open copy. Their signals may have come before the message. */
const IDLE_MAX = 50;
/** After a reconnection, every open message is due at once. */
const FETCHES_MAX = 4;

/**
 * The growing text of open messages. It is laid over each copy when a snapshot is read, so that a message has the same
 * text in every list, and a stale copy cannot shorten it.
 */
export class Streams {
  #context;
  #streams;

  /** @param {Context} context */
  constructor(context) {
    this.#context = context;
    this.#streams = new LruCache(IDLE_MAX, (/** @type {string} */ key) => {
      const [id, seq] = JSON.parse(key);
      return new Stream(context, id, seq);
    });
  }

  get resources() {
    return this.#streams.values;
  }

  /**
   * @param {Message} copy
   * @returns {Message}
   */
  message(copy) {
    const stream = isStreaming(copy) ? this.#streams.get(keyOf(copy)) : undefined;
    if (!stream?.status) return copy;
    const isAhead = stream.status.state !== "open" || stream.status.length > (copy.stream?.length ?? 0);
    return isAhead ? { ...copy, text: stream.text, stream: stream.status } : copy;
  }

  /** @param {Signal} signal One called `stream`, which may also be an app's own. */
  applySignal({ conversation_id, user, data }) {
    const { seq, offset, text } = data ?? {};
    if (!conversation_id || !isCount(seq) || !isCount(offset) || typeof text !== "string") return;
    const stream = this.#streams.open(keyOf({ conversation_id, seq }));
    stream.add(user ?? null, offset, text);
    if (stream.refCount > 0) this.#context.changed();
    else this.#evict();
  }

  /** @param {Iterable<Message>[]} lists Every copy that the store holds. */
  reconcile(lists) {
    for (const stream of this.resources) stream.refCount = 0;
    for (const list of lists) for (const copy of list) if (copy.stream) this.#learn(copy);
    this.#evict();
    let fetches = this.resources.filter(({ isLoading }) => isLoading).length;
    for (const stream of this.resources) {
      if (stream.isLoading || (stream.refCount > 0 && fetches >= FETCHES_MAX)) continue;
      stream.reconcile();
      if (stream.isLoading) fetches++;
    }
  }

  /** The database may have lost commits, so a `seq` may now be another message's. */
  reset() {
    for (const stream of this.#streams.clear()) stream.cancel();
  }

  /** @param {Message} copy */
  #learn(copy) {
    if (!isStreaming(copy)) return this.#streams.get(keyOf(copy))?.learn(copy);
    const stream = this.#streams.open(keyOf(copy));
    stream.refCount++;
    stream.learn(copy);
  }

  #evict() {
    for (const stream of this.#streams.evict()) stream.cancel();
  }
}

/** @param {Pick<Message, "conversation_id" | "seq">} message */
function keyOf({ conversation_id, seq }) {
  return JSON.stringify([conversation_id, seq]);
}

/**
 * @param {unknown} value
 * @returns {value is number}
 */
function isCount(value) {
  return Number.isSafeInteger(value) && Number(value) >= 0;
}
