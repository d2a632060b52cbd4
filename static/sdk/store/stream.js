/** @import { Message, StreamStatus } from "../types.js" */
/** @import { Context } from "./context.js" */
import { byteLength, firstBytes } from "../utf8.js";
import { isPassing, Resource } from "./resource.js";

const WAITING_MAX = { pieces: 200, bytes: 65_536 };
/** How long a gap may take to fill by itself. It doubles with each fetch that brings nothing. */
const GAP_MS = { first: 250, longest: 30_000 };
/** The loss of the last signal before a pause leaves no gap to notice, so each pause costs one fetch. */
const QUIET_MS = 5000;

/** @typedef {{user: string | null, offset: number, end: number, text: string}} Piece */

/** The text of one streamed message, put together from its copies and its signals. It is fetched only to fill a gap. */
export class Stream extends Resource {
  #id;
  #seq;
  text = "";
  /** @type {StreamStatus | undefined} Unknown until a copy has come. */
  status;
  /** @type {string | null} */
  #sender = null;
  /** @type {Piece[]} Those that cannot be applied yet, by offset. */
  #waiting = [];
  /** The furthest that a signal has reached, even one that was dropped from `#waiting`. */
  #signalledLength = 0;
  /** Since the text last grew. */
  #fetches = 0;
  /** @type {{reason: "gap" | "quiet", cancel: () => void} | undefined} */
  #planned;

  /**
   * @param {Context} context
   * @param {string} id
   * @param {number} seq
   */
  constructor(context, id, seq) {
    super(context, false);
    this.#id = id;
    this.#seq = seq;
  }

  get #hasEnded() {
    return this.status !== undefined && this.status.state !== "open";
  }

  /** @param {Message} copy Of any age. */
  learn({ text = "", stream, sender = null }) {
    if (!stream || this.#hasEnded) return;
    if (stream.state === "open" && this.status && stream.length <= this.status.length) return;
    this.#sender = sender;
    this.#advance(text, stream);
    this.#applyWaiting();
  }

  /**
   * @param {string | null} user
   * @param {number} offset
   * @param {string} text
   */
  add(user, offset, text) {
    if (this.#hasEnded) return;
    const end = offset + byteLength(text);
    this.#signalledLength = Math.max(this.#signalledLength, end);
    this.#waiting.push({ user, offset, end, text });
    this.#waiting.sort((a, b) => a.offset - b.offset);
    this.#applyWaiting();
    // A fetch brings the earliest pieces, and may be too old for the latest.
    let bytes = 0;
    const latest = this.#waiting.slice(-WAITING_MAX.pieces).reverse();
    const fits = (/** @type {Piece} */ piece) => {
      bytes += piece.end - piece.offset;
      return bytes <= WAITING_MAX.bytes;
    };
    this.#waiting = latest.filter(fits).reverse();
  }

  /** @override */
  reconcile() {
    const isWanted = this.refCount > 0 && !this.#hasEnded;
    if (isWanted) super.reconcile();
    // After an error that may pass, a retry is planned already.
    if (!isWanted || this.isLoading || isPassing(this.error)) this.#plan(undefined);
    else if (this.#signalledLength > (this.status?.length ?? 0)) this.#plan("gap");
    else this.#plan(this.#fetches === 0 ? "quiet" : undefined);
  }

  /** @override */
  cancel() {
    this.#plan(undefined);
    super.cancel();
  }

  /** @override */
  async fetch() {
    this.#fetches++;
    const message = await this.context.client.getMessage(this.#id, this.#seq);
    return () => this.learn(message);
  }

  #applyWaiting() {
    for (let [piece] = this.#waiting; piece; [piece] = this.#waiting) {
      if (!this.status || piece.offset > this.status.length) break;
      this.#waiting.shift();
      // During an upgrade, a replica of version 0.1.0 lets any member send a signal of this shape.
      if (this.#hasEnded || piece.end <= this.status.length || piece.user !== this.#sender) continue;
      const known = firstBytes(piece.text, this.status.length - piece.offset);
      this.#advance(this.text + piece.text.slice(known.length), { state: "open", length: piece.end });
    }
    if (this.#hasEnded) this.#waiting = [];
  }

  /**
   * @param {string} text
   * @param {StreamStatus} status
   */
  #advance(text, status) {
    [this.text, this.status, this.#fetches] = [text, status, 0];
    this.#plan(undefined);
  }

  /** @param {"gap" | "quiet" | undefined} reason Why to fetch the message in a while, if at all. */
  #plan(reason) {
    if (reason === this.#planned?.reason) return;
    this.#planned?.cancel();
    const delayMs = reason === "gap" ? Math.min(GAP_MS.first * 2 ** this.#fetches, GAP_MS.longest) : QUIET_MS;
    // The jitter spreads out the fetches of a large channel's members.
    const start = () => this.context.clock.after(delayMs * (1 + Math.random()), () => this.invalidate());
    this.#planned = reason && { reason, cancel: start() };
  }
}
