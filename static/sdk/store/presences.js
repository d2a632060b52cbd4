/** @import { Context } from "./context.js" */
/** @import { PresenceSnapshot } from "./types.js" */
import { LruCache } from "./lru-cache.js";

const WATCHED_MAX = 200;
/** One who has blocked the user stays unknown however much they write. */
const ASK_AGAIN_PAUSE_MS = 3000;
/** Nothing tells that a presence has been withdrawn, as by a block. */
const ONLINE_HOLDS_MS = 60_000;

/** Who is online, among the users who have a subscriber. */
export class Presences {
  #context;
  wanted = new LruCache(0, (/** @type {string} */ user) => ({ user, refCount: 0 }));
  /** @type {string[]} */
  #watched = [];
  #askedAt = 0;
  /** @type {{at: number, cancel: () => void} | undefined} */
  #nextAsk;
  /** @type {Map<string, PresenceSnapshot>} Who is not in it is unknown, and not offline. */
  known = new Map();

  /** @param {Context} context */
  constructor(context) {
    this.#context = context;
  }

  reconcile() {
    this.wanted.evict();
    const chosen = this.wanted.values.slice(-WATCHED_MAX).map(({ user }) => user);
    if (JSON.stringify(chosen.sort()) === JSON.stringify(this.#watched)) return;
    this.#watched = chosen;
    for (const user of this.known.keys()) if (!chosen.includes(user)) this.known.delete(user);
    this.#ask();
  }

  /**
   * @param {string} user
   * @param {PresenceSnapshot} presence
   */
  note(user, presence) {
    if (!this.#watched.includes(user)) return;
    this.known.set(user, presence);
    if (presence.online) this.#askBy(Date.now() + ONLINE_HOLDS_MS);
  }

  /** @param {string} user Has written, read or been added, which may have made their presence visible. */
  noteActive(user) {
    if (this.#watched.includes(user) && !this.known.has(user)) this.#askBy(this.#askedAt + ASK_AGAIN_PAUSE_MS);
  }

  /** @param {number} at */
  #askBy(at) {
    if (this.#nextAsk && this.#nextAsk.at <= at) return;
    this.#nextAsk?.cancel();
    this.#nextAsk = { at, cancel: this.#context.clock.after(Math.max(at - Date.now(), 0), () => this.#ask()) };
  }

  /** By watching again, since the server decides then whose changes it tells of. */
  async #ask() {
    this.#nextAsk?.cancel();
    this.#nextAsk = undefined;
    this.#askedAt = Date.now();
    const asked = this.#watched;
    // Without presence, nobody is shown as online.
    const visible = await this.#context.client.watch(asked).catch(() => []);
    if (!visible || asked !== this.#watched) return;
    for (const known of this.known.keys()) if (!visible.some(({ user }) => user === known)) this.known.delete(known);
    this.#context.changed();
  }
}
