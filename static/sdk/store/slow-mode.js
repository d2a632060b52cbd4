/** @import { Message } from "../types.js" */
/** @import { IsPast } from "./clock.js" */
/** @import { Conversations } from "./conversations.js" */
/** @import { Joined } from "./types.js" */
import { isSlowed } from "./rules.js";

/** When the user may next send to each conversation that is in slow mode. The server has the last word. */
export class SlowMode {
  #conversations;
  /**
   * A wait runs from `fromMs` for as long as the setting now says, but ends by `latestMs`.
   * @type {Map<string, {fromMs: number, latestMs: number}>}
   */
  #waits = new Map();

  /** @param {Conversations} conversations */
  constructor(conversations) {
    this.#conversations = conversations;
  }

  /** @param {Message} message The user's own, from any of their devices. */
  noteSent({ conversation_id: id, created_at }) {
    const conversation = this.#conversations.get(id);
    if (!conversation || !isSlowed(conversation)) return;
    const fromMs = Date.parse(created_at);
    const known = this.#waits.get(id);
    if (known?.latestMs !== Infinity || fromMs > known.fromMs) this.#waits.set(id, { fromMs, latestMs: Infinity });
  }

  /**
   * @param {string} id
   * @param {string} until As the server has said.
   * @param {number} nowMs By the server's clock.
   */
  noteHeld(id, until, nowMs) {
    this.#waits.set(id, { fromMs: nowMs, latestMs: Date.parse(until) });
  }

  /**
   * @param {Joined} conversation
   * @returns {string | undefined} It may be past.
   */
  nextSendAt(conversation) {
    const endMs = isSlowed(conversation) ? this.#endMs(conversation) : 0;
    return endMs > 0 ? new Date(endMs).toISOString() : undefined;
  }

  /** @param {IsPast} isPast */
  sweep(isPast) {
    for (const id of this.#waits.keys()) {
      const conversation = this.#conversations.get(id);
      if (conversation) isPast(this.nextSendAt(conversation));
    }
  }

  /** @param {Joined} conversation */
  #endMs({ id, slow_mode_seconds: seconds }) {
    const wait = this.#waits.get(id);
    return wait ? Math.min(wait.fromMs + seconds * 1000, wait.latestMs) : 0;
  }
}
