/** @import { ConversationEvent, Conversation } from "../types.js" */
/** @import { IsPast } from "./clock.js" */
/** @import { Context } from "./context.js" */
/** @import { Joined } from "./types.js" */
/** @import { Users } from "./users.js" */
import { isExpiredBy } from "../expiry.js";
import { amend, copiesOf } from "./amend.js";
import { isGone, readPages } from "./resource.js";

const PAGE = 200;
const UNREAD_PAGES_MAX = 50;
/** Where the server stops counting. */
export const COUNTED_MAX = 1000;
const PREVIEW_MEMBERS = 5;
const REREAD_PAUSE_MS = 1000;

/** The user's conversations. Common events are applied in place; for the rest the conversation is read again. */
export class Conversations {
  #context;
  #users;
  /** @type {Map<string, Joined>} */
  #byId = new Map();
  /** @type {Set<{overtaken: Set<string>, isVoid: boolean}>} The requests that run beside the events. */
  #requests = new Set();
  /** @type {Map<string, Promise<Joined>>} */
  #lookups = new Map();
  /** @type {Set<string>} */
  #rereads = new Set();
  /** @type {string | null} */
  #next = null;
  isLoaded = false;
  isLoading = false;
  /** @type {Error | undefined} */
  error;

  /**
   * @param {Context} context
   * @param {Users} users
   */
  constructor(context, users) {
    this.#context = context;
    this.#users = users;
  }

  get hasMore() {
    return this.#next !== null;
  }

  get all() {
    return [...this.#byId.values()];
  }

  /** @param {string} id */
  get(id) {
    return this.#byId.get(id);
  }

  /** No event comes until this has ended. */
  async reload() {
    const { client, changed } = this.#context;
    try {
      const { items, next } = await client.listConversations({ limit: PAGE });
      // So that the totals count those beyond the first page too.
      const list = (/** @type {object} */ paging) => client.listConversations({ ...paging, unread: true, order: "id" });
      const unread = next === null ? [] : await readPages(list, UNREAD_PAGES_MAX);
      for (const request of this.#requests) request.isVoid = true;
      this.#byId.clear();
      for (const conversation of [...items, ...unread]) this.#put(conversation);
      this.#next = next;
      this.isLoaded = true;
      this.error = undefined;
    } catch (error) {
      this.error = /** @type {Error} */ (error);
      throw error;
    } finally {
      changed();
    }
  }

  async loadMore() {
    const { client, changed } = this.#context;
    const cursor = this.#next;
    if (cursor === null || this.isLoading) return;
    this.isLoading = true;
    this.error = undefined;
    changed();
    try {
      await this.#runConcurrently(client.listConversations({ limit: PAGE, cursor }), (page, overtaken) => {
        this.#next = page.next;
        for (const one of page.items) if (!overtaken.has(one.id) && !this.#byId.has(one.id)) this.#put(one);
      });
    } catch (error) {
      this.error = /** @type {Error} */ (error);
    }
    this.isLoading = false;
    changed();
  }

  /**
   * Fetches one that is beyond the pages that are loaded.
   * @param {string} id
   * @returns {Promise<Joined>}
   */
  async require(id) {
    const known = this.#byId.get(id) ?? this.#lookups.get(id);
    if (known) return known;
    const lookup = this.#lookUp(id).finally(() => this.#lookups.get(id) === lookup && this.#lookups.delete(id));
    this.#lookups.set(id, lookup);
    return lookup;
  }

  /**
   * Like `require`, but a lookup from before the user joined does not count.
   * @param {string} id
   */
  requireJoined(id) {
    this.#lookups.delete(id);
    return this.require(id);
  }

  /** @param {ConversationEvent} event */
  async apply(event) {
    const { client } = this.#context;
    const id = event.conversation_id;
    // Batches come in long runs, and are left to `refresh`.
    if (event.type === "history.imported" && this.#byId.has(id)) return;
    for (const request of this.#requests) request.overtaken.add(id);
    // It may be about to say that the user is no member, which this event may have changed.
    this.#lookups.delete(id);
    const known = this.#byId.get(id);
    if (known && event.seq !== undefined && event.seq <= known.last_seq) return;
    const next = known && advanced(known, event, client.user ?? "");
    if (next) return void this.#byId.set(id, next);
    try {
      this.#put(await client.getConversation(id));
    } catch (error) {
      if (!isGone(error)) throw error;
      this.#byId.delete(id);
    }
  }

  /**
   * Reads a conversation again without holding up events. Gives false if one of them overtook the answer.
   * @param {string} id
   */
  async refresh(id) {
    if (!this.#byId.has(id)) return true;
    let isDone = false;
    await this.#runConcurrently(this.#context.client.getConversation(id), (fresh, overtaken) => {
      const known = this.#byId.get(id);
      if (known && !overtaken.has(id)) this.#put(fresh);
      isDone = !known || !overtaken.has(id) || known.last_seq >= fresh.last_seq;
    });
    return isDone;
  }

  /**
   * The event that tells of an expiry may come much later, or not at all while the client is offline.
   * @param {IsPast} isPast
   */
  sweep(isPast) {
    for (const [id, conversation] of this.#byId) {
      isPast(conversation.me.silenced_until);
      if (!isPast(conversation.last_message?.expires_at)) continue;
      this.#byId.set(id, { ...conversation, last_message: null });
      // If it fails, `history.expired` has the conversation read again.
      if (!this.#rereads.has(id)) this.#reread(id).catch(() => {});
    }
  }

  /** @param {string} id */
  async #lookUp(id) {
    for (;;) {
      await this.#runConcurrently(this.#context.client.getConversation(id), (fresh, overtaken) => {
        if (!overtaken.has(id) && !this.#byId.has(id)) this.#put(fresh);
      });
      const known = this.#byId.get(id);
      if (known) return known;
    }
  }

  /**
   * Finds the message before an expired one, and the new unread counts.
   * @param {string} id
   */
  async #reread(id) {
    const { client, clock } = this.#context;
    let isDone = false;
    this.#rereads.add(id);
    try {
      // A newer message ends it, and leaves the counts to `history.expired`.
      while (!isDone && this.#context.isLive && this.#byId.get(id)?.last_message === null) {
        await this.#runConcurrently(client.getConversation(id), (fresh, overtaken) => {
          // The server may be a moment behind this clock, and still give the same message.
          isDone = !overtaken.has(id) && !clock.isPast(fresh.last_message?.expires_at);
          if (isDone && this.#byId.has(id)) this.#put(fresh);
        });
        if (!isDone) await clock.pause(REREAD_PAUSE_MS);
      }
    } finally {
      this.#rereads.delete(id);
    }
  }

  /**
   * For a request that events do not wait for. Its answer may be older than what they have told meanwhile.
   * @template T
   * @param {Promise<T>} answer
   * @param {(answer: T, overtaken: Set<string>) => void} commit Also gets the conversations that have had an event.
   */
  async #runConcurrently(answer, commit) {
    const request = { overtaken: new Set(), isVoid: false };
    this.#requests.add(request);
    try {
      const value = await answer;
      if (!request.isVoid) commit(value, request.overtaken);
      this.#context.changed();
    } finally {
      this.#requests.delete(request);
    }
  }

  /** @param {Conversation} conversation */
  #put(conversation) {
    this.#users.learn(conversation.members_preview);
    this.#byId.set(conversation.id, /** @type {Joined} */ (conversation));
  }
}

/**
 * @param {Joined} conversation
 * @param {ConversationEvent} event
 * @param {string} user
 * @returns {Joined | undefined} Nothing if the event does not tell enough.
 */
function advanced(conversation, event, user) {
  const { last_seq, last_message: last } = conversation;
  const changes = (event.seq ?? last_seq + 1) === last_seq + 1 && changesBy(conversation, event, user);
  if (!changes) return undefined;
  const copies = copiesOf(last ? [last] : []);
  amend(copies, event, user);
  return {
    ...conversation,
    last_seq: event.seq ?? last_seq,
    last_message: [...copies.values()][0] ?? null,
    ...changes,
  };
}

/**
 * @param {Joined} conversation
 * @param {ConversationEvent} event
 * @param {string} user
 * @returns {Partial<Joined> | false}
 */
function changesBy(conversation, event, user) {
  const { me, last_message: last } = conversation;
  switch (event.type) {
    case "message.created": {
      const { message } = event.data;
      // A copy that later events have changed would have those counted twice.
      if (!message || message.updated_seq !== message.seq) return false;
      if (message.sender === user || message.seq <= me.read_seq) return { last_message: message };
      const unread_count = Math.min(me.unread_count + 1, COUNTED_MAX);
      const unread_mentions = Math.min(me.unread_mentions + Number(message.mentions?.includes(user) ?? 0), COUNTED_MAX);
      return { last_message: message, me: { ...me, unread_count, unread_mentions } };
    }
    case "message.edited":
      return (event.data.message?.seq ?? 0) <= me.read_seq && {};
    case "message.recalled":
      return (event.data.message_seq ?? 0) <= me.read_seq && {};
    case "history.expired":
      return me.unread_count === 0 && Boolean(last && !isExpiredBy(event, last.seq)) && {};
    case "read.updated": {
      const { last_seq, ...reading } = event.data;
      if ((reading.read_seq ?? Infinity) <= me.read_seq) return {};
      return last_seq === conversation.last_seq && { me: { ...me, ...reading } };
    }
    case "member.added":
    case "member.updated":
    case "member.removed": {
      const { members, member_count = 0 } = event.data;
      const preview = conversation.members_preview.map(({ id }) => id);
      const isPreviewKept =
        event.type === "member.updated" ||
        (Boolean(conversation.name) &&
          preview.length >= PREVIEW_MEMBERS &&
          !members?.some((one) => preview.includes(one.user)));
      return isPreviewKept && members?.every((member) => member.user !== user) === true && { member_count };
    }
    default:
      return /^(reaction\.|message\.(un)?pinned)/.test(event.type) && {};
  }
}
