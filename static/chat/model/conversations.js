/** @import { ChatEvent, Conversation, Me, Tidings } from "../../sdk/tidings.js" */
/** @import { Expiry } from "./expiry.js" */
/** @import { People } from "./people.js" */
import { isExpiredBy, TidingsError } from "../../sdk/tidings.js";

/** @typedef {Conversation & {me: Me}} Joined */

const PAGE = 200;
const COUNTED_MAX = 1000;
const REREAD_PAUSE_MS = 1000;

/** The user's conversations. Common events are applied in place; for the rest the conversation is read again. */
export class Conversations {
  #client;
  #people;
  #expiry;
  #changed;
  /** @type {Map<string, Joined>} */
  #byId = new Map();
  /** @type {Map<string, {isOvertaken: boolean}>} Those that are being read again beside the events. */
  #rereads = new Map();
  /** @type {string | null} */
  #next = null;
  isLoaded = false;

  /**
   * @param {Tidings} client
   * @param {People} people
   * @param {Expiry} expiry
   * @param {() => void} changed
   */
  constructor(client, people, expiry, changed) {
    this.#client = client;
    this.#people = people;
    this.#expiry = expiry;
    this.#changed = changed;
  }

  get hasMore() {
    return this.#next !== null;
  }

  /** Pinned first, then by the latest message. */
  get all() {
    const at = (/** @type {Joined} */ one) => Date.parse(one.last_message?.created_at ?? one.created_at);
    return [...this.#byId.values()].sort((a, b) => Number(b.me.pinned) - Number(a.me.pinned) || at(b) - at(a));
  }

  /** @param {string} id */
  get(id) {
    return this.#byId.get(id);
  }

  async reload() {
    const page = await this.#client.listConversations({ limit: PAGE });
    this.#byId.clear();
    this.#next = page.next;
    this.isLoaded = true;
    for (const conversation of page.items) this.adopt(conversation);
  }

  async loadMore() {
    const page = await this.#client.listConversations({ limit: PAGE, cursor: this.#next ?? undefined });
    this.#next = page.next;
    for (const conversation of page.items) this.adopt(conversation);
  }

  /**
   * Takes a copy that was fetched beside the events. If one is here, events have kept it at least as new.
   * @param {Conversation} conversation
   */
  adopt(conversation) {
    if (!this.#byId.has(conversation.id)) this.#put(conversation);
    this.#changed();
  }

  /** The event that tells of an expiry may come much later, or not at all while the client is offline. */
  dropExpired() {
    for (const conversation of this.#byId.values()) {
      if (!this.#expiry.isOver(conversation.last_message)) continue;
      conversation.last_message = null;
      // If it fails, `history.expired` has the conversation read again.
      if (!this.#rereads.has(conversation.id)) this.#reread(conversation.id).catch(() => {});
    }
  }

  /**
   * Finds the message before an expired one, and the new unread counts.
   * @param {string} id
   */
  async #reread(id) {
    const reread = { isOvertaken: false };
    this.#rereads.set(id, reread);
    try {
      // A newer message ends it, and leaves the counts to `history.expired`.
      for (let known = this.#byId.get(id); known && !known.last_message; known = this.#byId.get(id)) {
        reread.isOvertaken = false;
        const fresh = await this.#client.getConversation(id);
        // The server may be a moment behind this clock, and still give the same message.
        const isUsable = !reread.isOvertaken && !this.#expiry.isOver(fresh.last_message);
        if (isUsable && known === this.#byId.get(id)) return this.#put(fresh);
        await new Promise((resolve) => setTimeout(resolve, REREAD_PAUSE_MS));
      }
    } finally {
      this.#rereads.delete(id);
    }
  }

  /** @param {ChatEvent} event */
  async apply(event) {
    const known = this.#byId.get(event.conversation_id);
    const reread = this.#rereads.get(event.conversation_id);
    if (reread) reread.isOvertaken = true;
    if (known && event.seq !== undefined && event.seq <= known.last_seq) return;
    if (known && this.#applyInPlace(known, event)) {
      known.last_seq = event.seq ?? known.last_seq;
      return;
    }
    try {
      this.#put(await this.#client.getConversation(event.conversation_id));
    } catch (error) {
      if (!(error instanceof TidingsError && error.code === "conversation_not_found")) throw error;
      this.#byId.delete(event.conversation_id);
    }
  }

  /** @param {Conversation} conversation */
  #put(conversation) {
    this.#people.learn(conversation.members_preview);
    this.#byId.set(conversation.id, /** @type {Joined} */ (conversation));
  }

  /**
   * @param {Joined} conversation
   * @param {ChatEvent} event
   * @returns {boolean} False if the event does not tell enough.
   */
  #applyInPlace(conversation, event) {
    const { me } = conversation;
    const user = this.#client.user ?? "";
    const isSettled = (seq = 0) => seq <= me.read_seq && seq !== conversation.last_message?.seq;
    switch (event.type) {
      case "message.created": {
        const { message } = event.data;
        // A copy that later events have changed would have those counted twice.
        if (!message || message.updated_seq !== message.seq) return false;
        conversation.last_message = message;
        if (message.sender === user || message.seq <= me.read_seq) return true;
        me.unread_count = Math.min(me.unread_count + 1, COUNTED_MAX);
        me.unread_mentions += Number(message.mentions?.includes(user) ?? false);
        return true;
      }
      case "message.edited":
        return isSettled(event.data.message?.seq);
      case "message.recalled":
        return isSettled(event.data.message_seq);
      case "history.expired": {
        const last = conversation.last_message;
        return me.unread_count === 0 && Boolean(last && !isExpiredBy(event, last.seq));
      }
      case "read.updated": {
        const { last_seq, ...reading } = event.data;
        if (last_seq !== conversation.last_seq) return false;
        Object.assign(me, reading);
        return true;
      }
      case "member.added":
      case "member.updated":
      case "member.removed": {
        const { members, member_count = 0 } = event.data;
        conversation.member_count = member_count;
        // Without a name, the title is made of the members.
        return Boolean(conversation.name) && members?.every((member) => member.user !== user) === true;
      }
      default:
        return /^(reaction\.|message\.(un)?pinned)/.test(event.type);
    }
  }
}

/** @param {Joined} conversation */
export function isAdmin({ me }) {
  return me.role !== "member";
}

/** @param {{silenced_until: string | null}} member */
export function isSilenced({ silenced_until }) {
  return Date.parse(silenced_until ?? "") > Date.now();
}

/**
 * Whether reactions may be added. One's own may always be taken back.
 * @param {Joined | undefined} conversation
 */
export function mayReact(conversation) {
  return conversation !== undefined && conversation.posting !== "nobody" && !isSilenced(conversation.me);
}

/** @param {Joined | undefined} conversation */
export function maySignal(conversation) {
  return (
    conversation !== undefined && !whyMute(conversation) && (conversation.kind !== "channel" || isAdmin(conversation))
  );
}

/**
 * Why the user cannot write here, if they cannot.
 * @param {Joined} conversation
 */
export function whyMute(conversation) {
  const { posting, me } = conversation;
  if (isSilenced(me)) return "An admin has silenced you for now.";
  if (posting === "nobody") return "This conversation is closed to new messages.";
  if (posting === "admins" && !isAdmin(conversation)) return "Only admins can write here.";
  return undefined;
}
