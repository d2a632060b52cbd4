/** @import { Draft, Outgoing } from "../types.js" */
/** @import { Context } from "./context.js" */
/** @import { RefusedStorage, Unsent } from "./types.js" */
import { failure, TidingsError } from "../errors.js";

const REFUSED_MAX = 1000;

/** The messages that the server does not have: the client's queue, and those that have left it refused. */
export class Outbox {
  #context;
  #storage;
  /** @type {Unsent[]} */
  refused = [];
  /** @type {Promise<unknown>} The storage is used in turns, and is read first. */
  #stored;
  #isRead = false;

  /**
   * @param {Context} context
   * @param {RefusedStorage | undefined} storage
   */
  constructor(context, storage) {
    this.#context = context;
    this.#storage = storage;
    this.#stored = this.#read().catch(context.report);
  }

  /** @returns {Unsent[]} */
  get all() {
    const { client } = this.#context;
    const queued = client.outgoing.map((outgoing) => {
      const heldUntil = client.heldUntil(outgoing.conversation_id);
      return heldUntil ? { ...outgoing, heldUntil } : outgoing;
    });
    return [...this.refused, ...queued];
  }

  /** Fulfilled once the storage has what it was last given. */
  get stored() {
    return this.#stored;
  }

  /**
   * @param {string} conversation
   * @param {string | Draft} draft
   */
  async send(conversation, draft) {
    if (this.refused.length >= REFUSED_MAX) {
      throw failure("limit_reached", `${REFUSED_MAX} refused messages are waiting to be sent again or discarded`);
    }
    return this.#queue(conversation, draft);
  }

  /** @param {Unsent} unsent */
  async resend(unsent) {
    // A second click finds it queued already.
    if (this.refused.some((other) => isSame(other, unsent))) await this.#queue(unsent.conversation_id, unsent.draft);
  }

  /** @param {Unsent} unsent */
  discard(unsent) {
    const { client, changed } = this.#context;
    if (client.withdraw(unsent)) changed();
    this.#forgetRefusal(unsent);
  }

  /** @param {Outgoing} unsent */
  #forgetRefusal(unsent) {
    const others = this.refused.filter((other) => !isSame(other, unsent));
    if (others.length < this.refused.length) this.#set(others);
  }

  /**
   * @param {Outgoing} outgoing
   * @param {Error} cause
   */
  noteRefused(outgoing, cause) {
    const { code = "internal", reason } =
      cause instanceof TidingsError ? cause : /** @type {Partial<TidingsError>} */ ({});
    const error = { code, ...(reason && { reason }), detail: cause.message };
    this.#set([...this.refused.filter((other) => !isSame(other, outgoing)), { ...outgoing, error }]);
  }

  /**
   * @param {string} conversation
   * @param {string | Draft} draft
   * @returns {Promise<Outgoing>}
   */
  async #queue(conversation, draft) {
    const { client, changed } = this.#context;
    const place = client.outgoing.length;
    const sent = client.send(conversation, draft);
    const outgoing = client.outgoing[place];
    // The queue did not take it, and the rejection says why.
    if (!outgoing) throw await sent.catch((error) => error);
    // The server's refusals come by `onRefused`, and a client that closes keeps its queue.
    sent.catch((error) => error.code === "storage" && this.noteRefused(outgoing, error));
    this.#forgetRefusal(outgoing);
    changed();
    return outgoing;
  }

  async #read() {
    const stored = (await this.#storage?.load()) ?? [];
    if (!Array.isArray(stored)) throw new TypeError("refused.load must give the array that refused.save was given");
    const isNews = (/** @type {Unsent} */ one) => !this.refused.some((other) => isSame(one, other));
    this.refused = [...stored.filter((one) => one?.draft?.client_id && one.error && isNews(one)), ...this.refused];
    this.#isRead = true;
    this.#context.changed();
  }

  /** @param {Unsent[]} refused */
  #set(refused) {
    this.refused = refused;
    this.#context.changed();
    const save = async () => {
      // Saving over what could not be read would lose it.
      if (!this.#isRead) await this.#read();
      await this.#storage?.save(this.refused);
    };
    this.#stored = this.#stored.then(save).catch(this.#context.report);
  }
}

/**
 * @param {Outgoing} a
 * @param {Outgoing} b
 */
function isSame(a, b) {
  return a.conversation_id === b.conversation_id && a.draft.client_id === b.draft.client_id;
}
