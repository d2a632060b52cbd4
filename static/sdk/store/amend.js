// What an event does to copies of messages. A message that changes is replaced by a new object.

/** @import { ConversationEvent, Message } from "../types.js" */
/** @import { IsPast } from "./clock.js" */
import { isExpiredBy } from "../expiry.js";
import { isStreaming } from "./rules.js";

/** @typedef {Map<number, Message>} Copies By `seq`. */
/** @typedef {{[Field in keyof Message]?: Message[Field] | null}} Fields */

/**
 * The event as of which a copy's `reply_count` holds, where that is not `updated_seq`. In a channel a private event may
 * come before or after the others.
 * @type {WeakMap<Message, number>}
 */
const countedSeqs = new WeakMap();
const countedSeqOf = (/** @type {Message} */ message) => countedSeqs.get(message) ?? message.updated_seq;

/**
 * Safe to repeat, and on copies that already reflect the event.
 * @param {Copies} messages
 * @param {ConversationEvent} event
 * @param {string | undefined} me
 */
export function amend(messages, event, me) {
  /**
   * @param {number | undefined} seq
   * @param {(message: Message) => Fields} change
   */
  const update = (seq, change) => {
    const message = messages.get(seq ?? 0);
    if (message && event.seq && message.updated_seq < event.seq) {
      replace(messages, message, { ...change(message), updated_seq: event.seq });
    }
  };
  if (event.type === "messages.hidden" || event.type === "history.expired" || event.type === "messages.purged") {
    for (const { message_seq, reply_count, updated_seq } of event.data.threads ?? []) {
      recount(messages, message_seq, reply_count, updated_seq);
    }
  }
  switch (event.type) {
    case "message.created":
    case "message.edited": {
      const { message, thread_reply_count } = event.data;
      if (message && messages.has(message.seq)) keepNewer(messages, message);
      if (thread_reply_count && message?.thread && event.seq) {
        recount(messages, message.thread, thread_reply_count, event.seq - 1, event.seq);
        update(message.thread, () => ({}));
      }
      break;
    }
    case "message.recalled":
      update(event.data.message_seq, () => recalled(event.at));
      break;
    case "messages.purged": {
      const { user, after_seq = 0, through_seq = 0, kept = [] } = event.data;
      for (const { seq, sender } of [...messages.values()]) {
        if (sender !== user || seq <= after_seq || seq > through_seq) continue;
        const purged = !kept.includes(seq);
        update(seq, (one) => ({ ...recalled(one.recalled_at ?? event.at), pinned: false, purged }));
      }
      break;
    }
    case "message.pinned":
    case "message.unpinned":
      update(event.data.message_seq, () => ({ pinned: event.type === "message.pinned" }));
      break;
    case "reaction.added":
    case "reaction.removed": {
      const { message_seq = 0, emoji = "", count = 0 } = event.data;
      update(message_seq, (message) => withCount(message, emoji, count));
      // Whatever its `updated_seq`, a copy from an event does not know which reactions are one's own.
      const message = event.actor === me && messages.get(message_seq);
      if (message) replace(messages, message, withOwn(message, emoji, event.type === "reaction.added"));
      break;
    }
    case "messages.hidden":
    case "history.cleared":
    case "history.expired":
      for (const seq of messages.keys()) if (conceals(event, seq)) messages.delete(seq);
  }
}

/**
 * A copy with these fields, of which it leaves out the empty ones, as the server does.
 * @param {Message} message
 * @param {Fields} fields
 * @returns {Message}
 */
export function revised(message, fields) {
  /** @type {Record<string, unknown>} */
  const copy = { ...message, ...fields };
  for (const [key, value] of Object.entries(fields)) {
    if (!value || (typeof value === "object" && Object.keys(value).length === 0)) delete copy[key];
  }
  return /** @type {Message} */ (copy);
}

/**
 * @param {string} at
 * @returns {Fields}
 */
export function recalled(at) {
  return { text: "", metadata: {}, mentions: [], attachments: [], forwarded_from: null, stream: null, recalled_at: at };
}

/**
 * @param {Message} message
 * @param {string} emoji
 * @param {number} count
 */
export function withCount({ reactions }, emoji, count) {
  const counts = Object.entries({ ...reactions, [emoji]: count });
  return { reactions: Object.fromEntries(counts.filter(([, users]) => users > 0)) };
}

/**
 * @param {Message} message
 * @param {string} emoji
 * @param {boolean} isOwn
 */
export function withOwn({ my_reactions = [] }, emoji, isOwn) {
  if (my_reactions.includes(emoji) === isOwn) return {};
  return { my_reactions: isOwn ? [...my_reactions, emoji] : my_reactions.filter((own) => own !== emoji) };
}

/**
 * Whether that message is gone by this event: hidden or cleared by the user, or expired.
 * @param {ConversationEvent} event
 * @param {number} seq
 */
export function conceals(event, seq) {
  if (event.type === "messages.hidden") return event.data.seqs?.includes(seq) === true;
  if (event.type === "history.cleared") return seq <= (event.data.through_seq ?? 0);
  return isExpiredBy(event, seq);
}

/**
 * @param {Copies} messages
 * @param {Message} message
 */
export function keepNewer(messages, message) {
  const known = messages.get(message.seq);
  if (known && !isNewer(message, known)) return;
  const { my_reactions } = known ?? {};
  messages.set(message.seq, my_reactions ? { my_reactions, ...message } : message);
}

/**
 * Two open copies may differ in length too, which `Streams` makes up for.
 * @param {Message} message
 * @param {Message} known
 */
function isNewer(message, known) {
  return isStreaming(message) === isStreaming(known) ? message.updated_seq > known.updated_seq : isStreaming(known);
}

/**
 * @param {Copies} messages
 * @param {IsPast} isPast
 */
export function dropExpired(messages, isPast) {
  for (const [seq, message] of messages) if (isPast(message.expires_at)) messages.delete(seq);
}

/** @param {Message[]} messages */
export function copiesOf(messages) {
  return new Map(messages.map((message) => [message.seq, message]));
}

/**
 * @param {Copies} messages
 * @param {Message} message
 * @param {Fields} fields
 * @param {number} [countedSeq]
 */
function replace(messages, message, fields, countedSeq = countedSeqOf(message)) {
  const copy = revised(message, fields);
  countedSeqs.set(copy, countedSeq);
  messages.set(copy.seq, copy);
}

/**
 * @param {Copies} messages
 * @param {number} seq The root's.
 * @param {number} reply_count
 * @param {number} latest A count that holds as of a later event than this is kept.
 * @param {number} [countedSeq]
 */
function recount(messages, seq, reply_count, latest, countedSeq = latest) {
  const root = messages.get(seq);
  if (root && countedSeqOf(root) <= latest) replace(messages, root, { reply_count }, countedSeq);
}
