/** @import { Message } from "../types.js" */
/** @import { IsPast } from "./clock.js" */
/** @import { Conversations } from "./conversations.js" */
/** @import { Joined } from "./types.js" */
import { isSlowed } from "./rules.js";

/** When the user may next send to each conversation that is in slow mode. The server has the last word. */
export class SlowMode {
  #conversations;
  /** @type {Map<string, {endMs: number, seconds: number | undefined}>} `seconds` is the setting that led to the wait. */
  #waits = new Map();

  /** @param {Conversations} conversations */
  constructor(conversations) {
    this.#conversations = conversations;
  }

  /** @param {Message} message The user's own, from any of their devices. */
  noteSent({ conversation_id: id, created_at }) {
    const conversation = this.#conversations.get(id);
    if (!conversation || !isSlowed(conversation)) return;
    const seconds = conversation.slow_mode_seconds;
    const endMs = Date.parse(created_at) + seconds * 1000;
    if (endMs > this.#endMs(conversation)) this.#waits.set(id, { endMs, seconds });
  }

  /**
   * @param {string} id
   * @param {string} until As the server has said.
   */
  noteHeld(id, until) {
    const seconds = this.#conversations.get(id)?.slow_mode_seconds || undefined;
    this.#waits.set(id, { endMs: Date.parse(until), seconds });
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
  #endMs({ id, slow_mode_seconds: now }) {
    const wait = this.#waits.get(id);
    // The wait runs from the last message, so it follows a change of the setting.
    return wait ? wait.endMs + (now - (wait.seconds ?? now)) * 1000 : 0;
  }
}
