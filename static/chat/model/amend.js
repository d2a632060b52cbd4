// What an event does to copies of messages.

/** @import { ChatEvent, Message } from "../../sdk/tidings.js" */
import { isExpiredBy } from "../../sdk/tidings.js";

/**
 * `counted_seq` is the event as of which `reply_count` holds, where that is not `updated_seq`. In a channel a private
 * event may come before or after the others.
 * @typedef {Message & {counted_seq?: number}} Copy
 */

/**
 * Safe to repeat, and on copies that already reflect the event. A message that changes is replaced by a new object.
 * @param {Map<number, Copy>} messages
 * @param {ChatEvent} event
 * @param {string | undefined} me
 */
export function amend(messages, event, me) {
  /**
   * @param {number | undefined} seq
   * @param {(message: Message) => Partial<Message>} change
   */
  const update = (seq, change) => {
    const message = messages.get(seq ?? 0);
    if (message && event.seq && message.updated_seq < event.seq) {
      const counted_seq = message.counted_seq ?? message.updated_seq;
      messages.set(message.seq, { ...message, ...change(message), updated_seq: event.seq, counted_seq });
    }
  };
  if (event.type === "messages.hidden" || event.type === "history.expired") {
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
      update(event.data.message_seq, () => ({ text: "", mentions: [], attachments: [], recalled_at: event.at }));
      break;
    case "message.pinned":
    case "message.unpinned":
      update(event.data.message_seq, () => ({ pinned: event.type === "message.pinned" }));
      break;
    case "reaction.added":
    case "reaction.removed": {
      const { message_seq = 0, emoji = "", count = 0 } = event.data;
      update(message_seq, ({ reactions }) => ({ reactions: { ...reactions, [emoji]: count } }));
      // Whatever its `updated_seq`, a copy from an event does not know which reactions are one's own.
      const message = event.actor === me && messages.get(message_seq);
      if (!message) break;
      const others = message.my_reactions?.filter((own) => own !== emoji) ?? [];
      messages.set(message_seq, {
        ...message,
        my_reactions: event.type === "reaction.added" ? [...others, emoji] : others,
      });
      break;
    }
    default:
      for (const seq of messages.keys()) if (conceals(event, seq)) messages.delete(seq);
  }
}

/**
 * @param {Map<number, Copy>} messages
 * @param {number} seq The root's.
 * @param {number} reply_count
 * @param {number} latest A count that holds as of a later event than this is kept.
 * @param {number} [counted_seq]
 */
function recount(messages, seq, reply_count, latest, counted_seq = latest) {
  const root = messages.get(seq);
  if (root && (root.counted_seq ?? root.updated_seq) <= latest)
    messages.set(seq, { ...root, reply_count, counted_seq });
}

/**
 * Whether that message is gone by this event: hidden or cleared by the user, or expired.
 * @param {ChatEvent} event
 * @param {number} seq
 */
export function conceals(event, seq) {
  if (event.type === "messages.hidden") return event.data.seqs?.includes(seq) === true;
  if (event.type === "history.cleared") return seq <= (event.data.through_seq ?? 0);
  return isExpiredBy(event, seq);
}

/**
 * @param {Map<number, Message>} messages
 * @param {Message} message
 */
export function keepNewer(messages, message) {
  const known = messages.get(message.seq);
  if (known && known.updated_seq >= message.updated_seq) return;
  messages.set(message.seq, { my_reactions: known?.my_reactions, ...message });
}
