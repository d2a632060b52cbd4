/** @import { Api } from "./api.js" */
/** @import { Device } from "./device.js" */
/** @import { Draft, Message, Outgoing } from "./types.js" */
import { randomId } from "./device.js";
import { failure, TidingsError } from "./errors.js";
import { Backoff } from "./waiting.js";

const QUEUED_MAX = 1000;
/** A server that keeps failing on one message must not hold back the rest for ever. */
const INTERNAL_ERRORS_MAX = 5;

/**
 * @typedef {object} Listener
 * @property {(outgoing: Outgoing, message: Message) => void} sent
 * @property {(outgoing: Outgoing, error: Error) => void} refused
 * @property {(error: unknown) => void} report
 */

/** @typedef {{outgoing: Outgoing, resolve?: (message: Message) => void, reject?: (error: unknown) => void}} Entry */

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
  /** @type {Map<string, Backoff>} The conversations that are being sent to. */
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
    stop.addEventListener("abort", () => {
      for (const entry of this.#entries) entry.reject?.(stop.reason);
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
    const early = this.#entries;
    this.#entries = [];
    this.#merge(device.read("queue"));
    this.#entries.push(...early);
    this.#device = device;
    this.#storeOrReport();
    this.#startLanes();
  }

  /** The server is back: ends every pause, and takes over from tabs that have closed. */
  async hurry() {
    for (const backoff of this.#lanes.values()) backoff.wake();
    await this.#device?.adoptQueues((queue) => {
      this.#merge(queue);
      this.#store();
    });
    this.#startLanes();
  }

  /**
   * @param {string} conversation
   * @param {Draft} draft
   * @returns {Promise<Message>}
   */
  add(conversation, draft) {
    return new Promise((resolve, reject) => {
      this.#stop.throwIfAborted();
      if (this.#entries.length >= QUEUED_MAX)
        throw failure("limit_reached", `${QUEUED_MAX} messages are waiting to be sent`);
      // A copy, so that every try is the same request.
      const copy = JSON.parse(JSON.stringify({ ...draft, client_id: draft.client_id ?? randomId() }));
      const outgoing = { conversation_id: conversation, draft: copy, queued_at: new Date().toISOString() };
      this.#entries.push({ outgoing, resolve, reject });
      try {
        this.#store();
      } catch (error) {
        this.#entries.pop();
        throw error;
      }
      this.#startLanes();
    });
  }

  /** @param {unknown} stored */
  #merge(stored) {
    for (const outgoing of Array.isArray(stored) ? stored : []) {
      if (outgoing?.draft?.client_id) this.#entries.push({ outgoing });
    }
  }

  #startLanes() {
    if (!this.#device) return;
    for (const { conversation_id } of this.outgoing)
      if (!this.#lanes.has(conversation_id)) this.#drain(conversation_id);
  }

  /** @param {string} conversation */
  async #drain(conversation) {
    const backoff = new Backoff(this.#stop);
    const next = () => this.#entries.find(({ outgoing }) => outgoing.conversation_id === conversation);
    this.#lanes.set(conversation, backoff);
    for (let entry = next(); entry; entry = next()) {
      const outcome = await this.#send(entry.outgoing, backoff).catch((/** @type {Error} */ error) => error);
      if (this.#stop.aborted) return;
      this.#entries.splice(this.#entries.indexOf(entry), 1);
      if (outcome instanceof Error) {
        entry.reject?.(outcome);
        this.#listener.refused(entry.outgoing, outcome);
      } else {
        entry.resolve?.(outcome);
        this.#listener.sent(entry.outgoing, outcome);
      }
      this.#storeOrReport();
    }
    this.#lanes.delete(conversation);
  }

  /**
   * @param {Outgoing} outgoing
   * @param {Backoff} backoff
   */
  async #send({ conversation_id, draft }, backoff) {
    backoff.reset();
    for (let internalErrors = 0; ; ) {
      try {
        return await this.#api.sendMessage(conversation_id, draft, this.#stop);
      } catch (error) {
        if (!(error instanceof TidingsError)) throw error;
        // A bad token says nothing of the message. If no better one comes, the connection closes the client.
        const mayPass = error.isPassing || error.isBadToken;
        if (!mayPass && !(error.code === "internal" && ++internalErrors < INTERNAL_ERRORS_MAX)) throw error;
        await backoff.pause(error);
      }
    }
  }

  #store() {
    this.#device?.write("queue", this.#entries.length > 0 ? this.outgoing : undefined);
  }

  /** At worst the next run sends a message again, under the same `client_id`. */
  #storeOrReport() {
    try {
      this.#store();
    } catch (error) {
      this.#listener.report(error);
    }
  }
}
