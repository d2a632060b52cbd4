/** @import { TextPieces, TextSource } from "./types.js" */
import { abort, onAbort } from "./abort.js";

/** In UTF-16 units. The source is not read while this much is waiting. */
const BUFFER_MAX = 16_384;
const ENDS_IN_HALF_A_PAIR = /[\ud800-\udbff]$/;

/** Reads the source of a streamed message ahead of the requests, into a bounded buffer. */
export class SourceReader {
  #source;
  #cancelled = new AbortController();
  #isStarted = false;
  #isCancelled = false;
  #wakeReader = () => {};
  #wakeWriter = () => {};
  /** What has been read and not yet stored. It has no lone surrogate. */
  #buffer = "";
  /** Nothing more will be added to the buffer. */
  isDone = false;
  /** @type {{error: unknown} | undefined} Why the text is incomplete. */
  failure;

  /** @param {TextSource} source */
  constructor(source) {
    this.#source = typeof source === "function" ? source : checkPieces(source);
  }

  get length() {
    return this.#buffer.length;
  }

  start() {
    if (this.isDone) return;
    this.#isStarted = true;
    this.#read().then(
      () => this.#finish(),
      (error) => this.fail(error),
    );
  }

  /**
   * The start of the buffer. It is one unit longer where it would otherwise split a surrogate pair.
   * @param {number} length
   */
  peek(length) {
    const text = this.#buffer.slice(0, length);
    return ENDS_IN_HALF_A_PAIR.test(text) ? this.#buffer.slice(0, length + 1) : text;
  }

  /** @param {number} length */
  consume(length) {
    this.#buffer = this.#buffer.slice(length);
    this.#wakeReader();
  }

  /**
   * Waits until there is text or the source has ended.
   * @param {number} limitMs
   * @returns {Promise<void>}
   */
  async wait(limitMs) {
    if (this.length > 0 || this.isDone) return;
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, limitMs);
      this.#wakeWriter = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }

  /** @param {unknown} error */
  fail(error) {
    if (this.#isCancelled) return;
    this.failure = { error };
    this.cancel();
  }

  /** It does not wait for the source, which may be blocked for ever. */
  cancel() {
    this.#isCancelled = true;
    if (this.isDone) return;
    this.#finish();
    abort(this.#cancelled, Object.assign(new Error("the message takes no more text"), { name: "AbortError" }));
    const source = this.#source;
    // A model may be generating already.
    if (!this.#isStarted && typeof source !== "function") quietly(() => iterate(source).cancel());
  }

  async #read() {
    const { signal } = this.#cancelled;
    const source = this.#source;
    const pieces = iterate(typeof source === "function" ? checkPieces(await source(signal)) : source);
    onAbort(signal, () => quietly(pieces.cancel));
    let half = "";
    while (!this.isDone) {
      const { done, value } = await pieces.next();
      if (done) return this.#add(half);
      const text = half + checkPiece(value);
      half = ENDS_IN_HALF_A_PAIR.test(text) ? text.slice(-1) : "";
      this.#add(text.slice(0, text.length - half.length));
      while (this.length >= BUFFER_MAX && !this.isDone) {
        await new Promise((resolve) => {
          this.#wakeReader = () => resolve(undefined);
        });
      }
    }
  }

  /** @param {string} text */
  #add(text) {
    if (this.isDone || text === "") return;
    // The server refuses JSON with a lone surrogate.
    this.#buffer += text.replace(/[\ud800-\udfff]/gu, "\ufffd");
    this.#wakeWriter();
  }

  #finish() {
    this.isDone = true;
    this.#wakeReader();
    this.#wakeWriter();
  }
}

/**
 * @param {any} pieces One of `TextPieces`.
 * @returns {{next: () => Promise<{done?: boolean, value?: unknown}>, cancel: () => unknown}}
 */
function iterate(pieces) {
  // Its iterator, where it has one, would not cancel until the read under way has ended.
  if (typeof pieces.getReader === "function") {
    const reader = pieces.getReader();
    return { next: () => reader.read(), cancel: () => reader.cancel() };
  }
  const iterator = typeof pieces === "string" ? [pieces].values() : iteratorMethodOf(pieces).call(pieces);
  const cancel = () => {
    // The same holds for a stream of Node's.
    if (typeof pieces.pipe === "function") pieces.destroy?.();
    return iterator.return?.();
  };
  return { next: async () => iterator.next(), cancel };
}

/**
 * Hermes may have no `Symbol.asyncIterator`, and Babel's async generators then use a string as the key.
 * @param {any} pieces
 */
function iteratorMethodOf(pieces) {
  return pieces?.[Symbol.asyncIterator] ?? pieces?.["@@asyncIterator"] ?? pieces?.[Symbol.iterator];
}

/**
 * @param {any} pieces
 * @returns {TextPieces}
 */
function checkPieces(pieces) {
  if (typeof (pieces?.getReader ?? iteratorMethodOf(pieces)) === "function") return pieces;
  throw new TypeError(
    `a source is an iterable, a ReadableStream or a function that returns one, and this is ${kindOf(pieces)}`,
  );
}

/** @param {unknown} piece */
function checkPiece(piece) {
  if (typeof piece === "string") return piece;
  const hint = ArrayBuffer.isView(piece) ? ": pipe bytes through a TextDecoderStream" : "";
  throw new TypeError(`a source must give strings, and this one gave ${kindOf(piece)}${hint}`);
}

/** @param {unknown} value */
function kindOf(value) {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

/**
 * A source that fails to clean up has no bearing on the message.
 * @param {() => unknown} action
 */
async function quietly(action) {
  try {
    await action();
  } catch {}
}
