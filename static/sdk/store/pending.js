/** @import { ConversationEvent, Me, Message } from "../types.js" */
/** @import { Context } from "./context.js" */
/** @import { Joined } from "./types.js" */
import { failure } from "../errors.js";

const PENDING_MAX = 1000;
/** A write that changed nothing has no event. */
const ECHO_WAIT_MS = 3000;

/**
 * A write, and how it looks until the server's event has brought it. `message` and `me` must change nothing in a copy
 * that already has the write.
 * @typedef {object} Change
 * @property {string} conversation
 * @property {number} [seq] Of the message that it changes.
 * @property {string} queue Writes in one queue of one message or conversation undo each other, so they are sent in order.
 * @property {() => Promise<unknown>} request
 * @property {(event: ConversationEvent) => boolean} isEcho
 * @property {(message: Message) => Message | undefined} [message]
 * @property {(me: Me, conversation: Joined) => Me} [me]
 */

/**
 * @typedef {object} Entry
 * @property {Change} change
 * @property {"waiting" | "sent" | "answered"} stage
 * @property {boolean} isEchoed
 * @property {Promise<unknown>} [ended]
 * @property {() => void} [cancelWait]
 */

/** Optimistic writes. They are laid over the confirmed state when it is read, so rolling one back is forgetting it. */
export class Pending {
  #context;
  /** @type {Entry[]} */
  #entries = [];

  /** @param {Context} context */
  constructor(context) {
    this.#context = context;
  }

  /**
   * @param {Message} confirmed
   * @returns {Message | undefined} Nothing if it is being hidden.
   */
  message(confirmed) {
    /** @type {Message | undefined} */
    let message = confirmed;
    for (const { change } of this.#entries) {
      const isAbout = change.seq === confirmed.seq && change.conversation === confirmed.conversation_id;
      if (message && isAbout && change.message) message = change.message(message);
    }
    return message;
  }

  /** @param {Joined} confirmed */
  me(confirmed) {
    let { me } = confirmed;
    for (const { change } of this.#entries)
      if (change.conversation === confirmed.id) me = change.me?.(me, confirmed) ?? me;
    return me;
  }

  /** @param {Change} change */
  async run(change) {
    const { client, changed } = this.#context;
    if (this.#entries.length >= PENDING_MAX)
      throw failure("limit_reached", `${PENDING_MAX} changes are waiting for the server`);
    const before = this.#entries.filter((other) => isSameQueue(other.change, change)).pop();
    /** @type {Entry} */
    const entry = { change, stage: "waiting", isEchoed: false };
    const send = async () => {
      if (before) await before.ended;
      if (client.state === "closed") throw failure("closed", "the store is closed");
      entry.stage = "sent";
      await change.request();
    };
    this.#entries.push(entry);
    changed();
    const answer = send();
    entry.ended = answer.catch(() => {});
    try {
      await answer;
    } catch (error) {
      this.#drop(entry);
      throw error;
    }
    entry.stage = "answered";
    if (entry.isEchoed) this.#drop(entry);
    else this.#awaitEcho(entry);
    changed();
  }

  /** @param {ConversationEvent} event One that the confirmed state has by now. */
  apply(event) {
    const entry = this.#entries.find(
      ({ change, stage, isEchoed }) =>
        stage !== "waiting" && !isEchoed && change.conversation === event.conversation_id && change.isEcho(event),
    );
    if (!entry) return;
    entry.isEchoed = true;
    if (entry.stage === "answered") this.#drop(entry);
  }

  /** The events that were missed are about to come. */
  onReconnect() {
    for (const entry of this.#entries) if (entry.stage === "answered") this.#awaitEcho(entry);
  }

  /** The state is being fetched afresh. */
  reset() {
    for (const entry of this.#entries) if (entry.stage === "answered") this.#drop(entry);
  }

  /** @param {Entry} entry */
  #awaitEcho(entry) {
    const { client, clock } = this.#context;
    entry.cancelWait?.();
    entry.cancelWait = clock.after(ECHO_WAIT_MS, () => client.state === "online" && this.#drop(entry));
  }

  /** @param {Entry} entry */
  #drop(entry) {
    entry.cancelWait?.();
    this.#entries = this.#entries.filter((other) => other !== entry);
    this.#context.changed();
  }
}

/**
 * @param {Change} a
 * @param {Change} b
 */
function isSameQueue(a, b) {
  return a.conversation === b.conversation && a.seq === b.seq && a.queue === b.queue;
}
