/** @import { Api } from "./api.js" */
/** @import { Device } from "./device.js" */
/** @import { Draft, Message, Outgoing } from "./types.js" */
import { onAbort, reasonOf, throwIfAborted } from "./abort.js";
import { failure, TidingsError } from "./errors.js";
import { isOlder, keyOf } from "./outgoing.js";
import { randomId } from "./platform.js";
import { Backoff } from "./waiting.js";

const QUEUED_MAX = 1000;
/** A server that keeps failing on one message must not hold back the rest for ever. */
const INTERNAL_ERRORS_MAX = 5;

/**
 * @typedef {object} Listener
 * @property {(outgoing: Outgoing, message: Message) => void} sent
 * @property {(outgoing: Outgoing, error: Error) => void} refused
 * @property {(conversation: string, until: string | undefined) => void} held
 * @property {(error: unknown) => void} report
 */

/**
 * The sending of one conversation's messages.
 * @typedef {object} Lane
 * @property {Backoff} backoff
 * @property {string | undefined} [heldUntil] While it waits out slow mode.
 * @property {boolean} [isReleased] Since the last try began, so that try's refusal may be out of date.
 */

/**
 * @typedef {object} Entry
 * @property {Outgoing} outgoing
 * @property {(message: Message) => void} [resolve]
 * @property {(error: unknown) => void} [reject]
 * @property {Promise<void> | undefined} [storing] Until asynchronous storage has taken or refused it.
 */

/**
 * Messages that the server has not answered yet. Each conversation's go one at a time, since a later one that overtook
 * a retry would be stored first. They go over HTTP, so a handler can await a send while the socket is down.
 */
export class Queue {
  #api;
  #listener;
  #stop;
  /** @type {Device | undefined} */
  #device;
  /** @type {Entry[]} */
  #entries = [];
  /** @type {Map<string, Lane>} The conversations that are being sent to. */
  #lanes = new Map();

  /**
   * @param {Api} api
   * @param {Listener} listener
   * @param {AbortSignal} stop What is unanswered then stays stored for the next run.
   */
  constructor(api, listener, stop) {
    this.#api = api;
    this.#listener = listener;
    this.#stop = stop;
    onAbort(stop, () => {
      for (const entry of this.#entries) entry.reject?.(reasonOf(stop));
    });
  }

  get outgoing() {
    return this.#entries.map((entry) => entry.outgoing);
  }

  /**
   * Until now nothing was stored or sent, since it was not known whose queue this is.
   * @param {Device} device
   */
  open(device) {
    this.#entries.unshift(...device.saved.queue.map((outgoing) => ({ outgoing })));
    this.#device = device;
    this.#storeOr(this.#listener.report);
    this.#startLanes();
  }

  /** The server is back: ends every pause, and takes over from tabs that have closed. */
  async hurry() {
    for (const { backoff } of this.#lanes.values()) backoff.wake();
    await this.#adopt();
  }

  /** @param {string} conversation */
  heldUntil(conversation) {
    return this.#lanes.get(conversation)?.heldUntil;
  }

  /** @param {string} conversation One whose slow mode may no longer hold the user back. */
  release(conversation) {
    const lane = this.#lanes.get(conversation);
    if (lane) lane.isReleased = true;
    if (lane?.heldUntil) lane.backoff.wake();
  }

  /**
   * Slow mode lets a repeat of a stored message pass, so its refusal proves that the server does not have this one.
   * @param {Outgoing} outgoing
   */
  withdraw(outgoing) {
    const entry = this.#entries.find((one) => keyOf(one.outgoing) === keyOf(outgoing));
    if (!entry || !this.heldUntil(outgoing.conversation_id) || this.#stop.aborted) return false;
    this.#remove(entry);
    entry.reject?.(failure("withdrawn", "the message was withdrawn before it was sent"));
    this.#storeOr(this.#listener.report);
    return true;
  }

  /**
   * @param {string} conversation
   * @param {Draft} draft
   * @returns {Promise<Message>}
   */
  add(conversation, draft) {
    return new Promise((resolve, reject) => {
      throwIfAborted(this.#stop);
      if (this.#entries.length >= QUEUED_MAX)
        throw failure("limit_reached", `${QUEUED_MAX} messages are waiting to be sent`);
      // A copy, so that every try is the same request.
      const copy = JSON.parse(JSON.stringify({ ...draft, client_id: draft.client_id ?? randomId() }));
      const outgoing = { conversation_id: conversation, draft: copy, queued_at: new Date().toISOString() };
      /** @type {Entry} */
      const entry = { outgoing, resolve, reject };
      this.#entries.push(entry);
      try {
        const writing = this.#store();
        entry.storing = writing && this.#awaitStorage(entry, writing);
      } catch (error) {
        this.#entries.pop();
        throw error;
      }
      this.#startLanes();
    });
  }

  /**
   * @param {Entry} entry
   * @param {Promise<void>} writing
   */
  async #awaitStorage(entry, writing) {
    try {
      await writing;
    } catch (error) {
      // Its send has been rejected with `closed` by now, which says that it is stored.
      if (this.#stop.aborted) return this.#listener.report(error);
      this.#remove(entry);
      entry.reject?.(error);
      // A later write may hold it, and one that took too long may still succeed. The rejection has told of the fault.
      this.#storeOr(() => {});
    } finally {
      entry.storing = undefined;
    }
  }

  /** @param {Entry} entry */
  #remove(entry) {
    this.#entries = this.#entries.filter((other) => other !== entry);
  }

  async #adopt() {
    await this.#device?.tab?.adoptQueues((queue) => {
      const own = new Set(this.outgoing.map(keyOf));
      let at = 0;
      // By time, but each queue keeps its own order even if the clock was set back.
      for (const outgoing of queue.filter((one) => !own.has(keyOf(one)))) {
        while (at < this.#entries.length && !isOlder(outgoing, this.#entries[at]?.outgoing)) at++;
        this.#entries.splice(at++, 0, { outgoing });
      }
      this.#startLanes();
      this.#store();
    });
  }

  #startLanes() {
    if (!this.#device || this.#stop.aborted) return;
    for (const { conversation_id } of this.outgoing)
      if (!this.#lanes.has(conversation_id)) this.#drain(conversation_id);
  }

  /** @param {string} conversation */
  async #drain(conversation) {
    const lane = { backoff: new Backoff(this.#stop) };
    const next = () => this.#entries.find(({ outgoing }) => outgoing.conversation_id === conversation);
    this.#lanes.set(conversation, lane);
    for (let entry = next(); entry; entry = next()) {
      // Not before it is stored, or a send that rejects with `storage` might have arrived.
      const outcome = await (entry.storing ?? this.#sendInTurn(entry.outgoing, lane, () => next() === entry));
      if (this.#stop.aborted) return;
      if (!outcome) continue;
      this.#remove(entry);
      if (outcome instanceof Error) {
        entry.reject?.(outcome);
        this.#listener.refused(entry.outgoing, outcome);
      } else {
        entry.resolve?.(outcome);
        this.#listener.sent(entry.outgoing, outcome);
      }
      this.#storeOr(this.#listener.report);
    }
    this.#lanes.delete(conversation);
  }

  /**
   * Sends a message, or else one that another tab queued before it. The server stores that once, whoever sends it, and
   * the tab whose queue holds it gets the same answer later.
   * @param {Outgoing} own
   * @param {Lane} lane
   * @param {() => boolean} isNext Whether it is still the first of its conversation in this queue.
   * @returns {Promise<Message | Error | undefined>} The outcome of `own`, if it has one yet.
   */
  async #sendInTurn(own, lane, isNext) {
    const tab = this.#device?.tab;
    const older = tab?.olderElsewhere(own);
    // The other tab may withdraw its message during a pause.
    const isDue = () => isNext() && keyOf(tab?.olderElsewhere(own) ?? own) === keyOf(older ?? own);
    const outcome = await this.#send(older ?? own, lane, isDue).catch((/** @type {Error} */ error) => error);
    if (!older || !outcome || this.#stop.aborted) return outcome;
    tab?.passOver(older);
    if (!tab?.olderElsewhere(own)) this.#adopt().catch(this.#listener.report);
    return undefined;
  }

  /**
   * @param {Outgoing} outgoing
   * @param {Lane} lane
   * @param {() => boolean} isDue Asked after each pause. False ends the tries with no outcome.
   */
  async #send({ conversation_id, draft }, lane, isDue) {
    lane.backoff.reset();
    for (let internalErrors = 0; ; ) {
      try {
        lane.isReleased = false;
        return await this.#api.sendMessage(conversation_id, draft, this.#stop);
      } catch (error) {
        if (!(error instanceof TidingsError)) throw error;
        // A bad token or an unreadable login says nothing of the message. If it lasts, the connection closes the client.
        const mayPass = error.isPassing || error.isBadToken || error.code === "storage";
        if (!mayPass && !(error.code === "internal" && ++internalErrors < INTERNAL_ERRORS_MAX)) throw error;
        await (error.reason === "slow_mode" ? this.#hold(conversation_id, lane, error) : lane.backoff.pause(error));
        if (!isDue()) return undefined;
      }
    }
  }

  /**
   * Waits out slow mode, which may take hours.
   * @param {string} conversation
   * @param {Lane} lane
   * @param {TidingsError} refusal
   */
  async #hold(conversation, lane, refusal) {
    lane.backoff.reset();
    if (lane.isReleased) return lane.backoff.pause(undefined);
    const pause = lane.backoff.pause(refusal);
    lane.heldUntil = new Date(this.#api.serverNow() + refusal.retryAfterMs).toISOString();
    this.#listener.held(conversation, lane.heldUntil);
    await pause.finally(() => {
      lane.heldUntil = undefined;
    });
    this.#listener.held(conversation, undefined);
  }

  #store() {
    return this.#device?.write("queue", this.#entries.length > 0 ? this.outgoing : undefined);
  }

  /**
   * If a message stays stored after its answer, the next run sends it again under the same `client_id`.
   * @param {(error: unknown) => void} onFailure
   */
  async #storeOr(onFailure) {
    try {
      await this.#store();
    } catch (error) {
      onFailure(error);
    }
  }
}
