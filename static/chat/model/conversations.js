/** @import { ChatEvent, Conversation, Me, Tidings } from "../../sdk/tidings.js" */
/** @import { People } from "./people.js" */
import { TidingsError } from "../../sdk/tidings.js";

/** @typedef {Conversation & {me: Me}} Joined */

const PAGE = 200;
const COUNTED_MAX = 1000;

/** The user's conversations. Common events are applied in place; for the rest the conversation is read again. */
export class Conversations {
  #client;
  #people;
  #changed;
  /** @type {Map<string, Joined>} */
  #byId = new Map();
  /** @type {string | null} */
  #next = null;
  isLoaded = false;

  /**
   * @param {Tidings} client
   * @param {People} people
   * @param {() => void} changed
   */
  constructor(client, people, changed) {
    this.#client = client;
    this.#people = people;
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

  /** @param {ChatEvent} event */
  async apply(event) {
    const known = this.#byId.get(event.conversation_id);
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
