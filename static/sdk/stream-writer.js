/** @import { MessagesApi } from "./api-messages.js" */
/** @import { Http } from "./http.js" */
/** @import { Append, Draft, Message, StreamOptions, StreamStatus, TextSource } from "./types.js" */
import { abort, onAbort, reasonOf, throwIfAborted } from "./abort.js";
import { TidingsError } from "./errors.js";
import { path } from "./http.js";
import { randomId } from "./platform.js";
import { SourceReader } from "./stream-source.js";
import { byteLength, firstBytes } from "./utf8.js";
import { Backoff } from "./waiting.js";

const APPEND_EVERY_MS = 50;
/** In UTF-16 units. */
const BATCH_MAX = 8192;
const KEEP_ALIVE_MS = 2000;
/** By default, the server has ended the stream after this long without an append. */
const RETRY_MS = 60_000;

/**
 * One call of `streamMessage`.
 *
 * The offset counts only this writer's text, and is never taken from an answer. The server compares whatever overlaps,
 * so if two writers share a message, only one whose text is all that is stored can add to it.
 */
export class StreamWriter {
  #api;
  #http;
  #conversation;
  #reader;
  #draft;
  #signal;
  #onOpen;
  #keepAliveMs;
  #retryMs;
  #seq = 0;
  #offset = 0;
  /** The text through `#offset`. */
  #text = "";
  /** The append that ends the stream has been sent, so it is too late to abort. */
  #isEnding = false;

  /**
   * @param {MessagesApi} api
   * @param {Http} http
   * @param {string} conversation
   * @param {TextSource} source
   * @param {StreamOptions} options
   */
  constructor(api, http, conversation, source, options) {
    const { signal, onOpen, keepAliveMs = KEEP_ALIVE_MS, retryMs = RETRY_MS, ...draft } = options;
    this.#api = api;
    this.#http = http;
    this.#conversation = conversation;
    this.#reader = new SourceReader(source);
    this.#draft = draft;
    this.#signal = signal;
    this.#onOpen = onOpen;
    this.#keepAliveMs = checkMs("keepAliveMs", keepAliveMs, APPEND_EVERY_MS);
    this.#retryMs = checkMs("retryMs", retryMs, 0);
  }

  /** @returns {Promise<Message>} */
  async run() {
    const [reader, signal] = [this.#reader, this.#signal];
    const unlisten = onAbort(signal, () => signal && !this.#isEnding && reader.fail(reasonOf(signal)));
    try {
      throwIfAborted(signal);
      const { message, isOwn } = await this.#open();
      return isOwn ? await this.#write(message) : message;
    } catch (error) {
      if (reader.failure) throw reader.failure.error;
      throwIfAborted(signal);
      throw error;
    } finally {
      unlisten();
      reader.cancel();
    }
  }

  async #open() {
    const { text = "", client_id: given } = this.#draft;
    /** @type {Draft} */
    const json = { ...this.#draft, client_id: given ?? randomId(), streaming: true };
    const route = path`v1/conversations/${this.#conversation}/messages`;
    let mayHaveSent = false;
    /** @type {{status: number, body: Message}} */
    const { status, body: message } = await this.#retry(() =>
      this.#http.request("POST", route, { json, as: "status and body" }).catch((error) => {
        mayHaveSent ||= error?.code !== "rate_limited";
        throw error;
      }),
    );
    // 200 is a duplicate: of an earlier call's send, or of this call's own if an answer was lost.
    const isOwn = status === 201 || (mayHaveSent && (!given || message.text === text));
    return { message, isOwn: isOwn && message.stream?.state === "open" };
  }

  /** @param {Message} opened */
  async #write(opened) {
    const reader = this.#reader;
    [this.#seq, this.#offset, this.#text] = [opened.seq, opened.stream?.length ?? 0, opened.text ?? ""];
    try {
      this.#onOpen?.(opened);
    } catch (error) {
      reader.fail(error);
    }
    reader.start();
    const outcome = await this.#appendAll().catch((error) => this.#giveUp(error));
    reader.cancel();
    if (reader.failure) throw reader.failure.error;
    try {
      const message = await this.#retry(() => this.#api.getMessage(this.#conversation, this.#seq));
      // No other writer explains the conflict, so the server has lost text.
      const isShort = message.stream?.state === "open" && message.stream.length <= this.#offset;
      if (outcome instanceof TidingsError && isShort) throw outcome;
      return message;
    } catch (error) {
      if (outcome instanceof TidingsError || outcome.state === "open" || outcome.length > this.#offset) throw error;
      // The stream has ended as it should, so the caller must not take it for failed.
      return { ...opened, text: firstBytes(this.#text, outcome.length), stream: outcome };
    }
  }

  /** @returns {Promise<StreamStatus>} Once the stream has ended, or another writer is ahead. */
  async #appendAll() {
    const reader = this.#reader;
    let batchMax = BATCH_MAX;
    for (;;) {
      await reader.wait(this.#keepAliveMs);
      const text = reader.peek(batchMax);
      const isLast = reader.isDone && text.length === reader.length;
      this.#isEnding = isLast;
      const startedAt = Date.now();
      let status;
      try {
        status = await this.#append({ text, ...(isLast && (reader.failure ? { abort: true } : { final: true })) });
      } catch (error) {
        if (!hasCode(error, "too_large") || text.length <= reader.peek(1).length || text === "") throw error;
        // Halving finds the part that fits, whether the limit is the stream's, the body's or a proxy's.
        batchMax = Math.floor(text.length / 2);
        continue;
      }
      reader.consume(text.length);
      this.#text += text;
      this.#offset += byteLength(text);
      if (isLast || status.state !== "open" || status.length !== this.#offset) return status;
      const pauseMs = Math.min(startedAt + APPEND_EVERY_MS - Date.now(), APPEND_EVERY_MS);
      if (text !== "" && pauseMs > 0) await new Promise((resolve) => setTimeout(resolve, pauseMs));
    }
  }

  /**
   * @param {unknown} error Why an append failed.
   * @returns {Promise<TidingsError>} A conflict: the message was recalled, has timed out, or has another writer.
   */
  async #giveUp(error) {
    this.#reader.cancel();
    if (hasCode(error, "conflict")) return /** @type {TidingsError} */ (error);
    // If this fails too, or the server cannot be reached, the server's idle limit ends the stream.
    if (!isPassing(error)) await this.#append({ text: "", abort: true }).catch(() => {});
    throw error;
  }

  /** @param {Omit<Append, "offset">} fields */
  #append(fields) {
    const append = { offset: this.#offset, ...fields };
    return this.#retry(() => this.#api.appendMessage(this.#conversation, this.#seq, append));
  }

  /**
   * Repeats a request until `retryMs` after its first failure, or until the caller aborts, and then tries once more.
   * @template T
   * @param {() => Promise<T>} request
   */
  async #retry(request) {
    const patience = new AbortController();
    const backoff = new Backoff(patience.signal);
    const giveUp = () => abort(patience, undefined);
    const unlisten = onAbort(this.#signal, giveUp);
    /** @type {ReturnType<typeof setTimeout> | undefined} */
    let timer;
    try {
      for (;;) {
        try {
          return await request();
        } catch (error) {
          if (!isPassing(error) || patience.signal.aborted || this.#retryMs === 0) throw error;
          timer ??= setTimeout(giveUp, this.#retryMs);
          await backoff.pause(error).catch(() => {});
        }
      }
    } finally {
      clearTimeout(timer);
      unlisten();
    }
  }
}

/** @param {unknown} error */
function isPassing(error) {
  return error instanceof TidingsError && error.isPassing;
}

/**
 * @param {unknown} error
 * @param {string} code
 */
function hasCode(error, code) {
  return error instanceof TidingsError && error.code === code;
}

/**
 * @param {string} name
 * @param {number} value
 * @param {number} least
 */
function checkMs(name, value, least) {
  // A timer of over 2 ** 31 ms would fire at once.
  if (typeof value === "number" && value >= least && value < 2 ** 31) return value;
  throw new TypeError(`${name} must be a number from ${least} up and below 2 ** 31, and is ${String(value)}`);
}
