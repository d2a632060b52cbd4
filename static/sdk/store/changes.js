// The optimistic writes: for each, its request, its look, and the event that confirms it.

/** @import { Tidings } from "../client.js" */
/** @import { Message, Settings } from "../types.js" */
/** @import { Change } from "./pending.js" */
/** @import { MessageRef } from "./types.js" */
import { recalled, revised, withCount, withOwn } from "./amend.js";
import { COUNTED_MAX } from "./conversations.js";
import { bareEmoji, hasReacted, spellingAmong } from "./rules.js";

/** @typedef {Parameters<Tidings["editMessage"]>[2]} Edit */

/**
 * @param {Tidings} client
 * @param {MessageRef} message
 * @param {Edit} edit
 * @returns {Change}
 */
export function editing(client, { conversation_id: conversation, seq }, edit) {
  const given = copyOf(edit);
  let fields = { ...given, edited_at: timeOf(client) };
  return {
    conversation,
    seq,
    queue: "content",
    async request() {
      // The before-write hook may have replaced what was given.
      const { text, metadata, mentions, edited_at = "" } = await client.editMessage(conversation, seq, given);
      fields = { text, metadata, mentions, edited_at };
    },
    isEcho: (event) => event.type === "message.edited" && event.data.message?.seq === seq,
    message: (message) => (message.recalled_at ? message : revised(message, fields)),
  };
}

/**
 * @param {Tidings} client
 * @param {MessageRef} message
 * @returns {Change}
 */
export function recalling(client, { conversation_id: conversation, seq }) {
  const fields = recalled(timeOf(client));
  return {
    conversation,
    seq,
    queue: "content",
    request: () => client.recallMessage(conversation, seq),
    isEcho: (event) => event.type === "message.recalled" && event.data.message_seq === seq,
    message: (message) => (message.recalled_at ? message : revised(message, fields)),
  };
}

/**
 * @param {Tidings} client
 * @param {MessageRef} message
 * @returns {Change}
 */
export function hiding(client, { conversation_id: conversation, seq }) {
  return {
    conversation,
    seq,
    queue: "hide",
    request: () => client.hideMessages(conversation, [seq]),
    isEcho: (event) => event.type === "messages.hidden" && event.data.seqs?.includes(seq) === true,
    message: () => undefined,
  };
}

/**
 * @param {Tidings} client
 * @param {MessageRef} message
 * @param {string} emoji
 * @param {boolean} isOn
 * @returns {Change}
 */
export function reacting(client, { conversation_id: conversation, seq, my_reactions }, emoji, isOn) {
  const bare = bareEmoji(emoji);
  const own = spellingAmong(my_reactions, emoji) ?? emoji;
  return {
    conversation,
    seq,
    queue: `reaction ${bare}`,
    request: () =>
      isOn ? client.addReaction(conversation, seq, emoji) : client.removeReaction(conversation, seq, own),
    isEcho: ({ actor, data }) =>
      actor === client.user &&
      "emoji" in data &&
      !("removed_by" in data) &&
      data.message_seq === seq &&
      bareEmoji(data.emoji ?? "") === bare,
    message(message) {
      if (hasReacted(message, emoji) === isOn) return message;
      const counts = new Map(Object.entries(message.reactions ?? {}));
      const spelling = spellingAmong(isOn ? [...counts.keys()] : message.my_reactions, emoji) ?? emoji;
      const count = (counts.get(spelling) ?? 0) + (isOn ? 1 : -1);
      return revised(message, { ...withCount(message, spelling, count), ...withOwn(message, spelling, isOn) });
    },
  };
}

/**
 * @param {Tidings} client
 * @param {MessageRef} message
 * @param {boolean} pinned
 * @returns {Change}
 */
export function pinning(client, { conversation_id: conversation, seq }, pinned) {
  return {
    conversation,
    seq,
    queue: "pin",
    request: () => (pinned ? client.pinMessage(conversation, seq) : client.unpinMessage(conversation, seq)),
    isEcho: (event) =>
      (event.type === "message.pinned" || event.type === "message.unpinned") && event.data.message_seq === seq,
    message: (message) => revised(message, { pinned }),
  };
}

/**
 * @param {Tidings} client
 * @param {string} conversation
 * @param {number} seq
 * @param {() => Message[]} loaded The messages by which the counts are lowered. The event brings the exact ones.
 * @returns {Change}
 */
export function reading(client, conversation, seq, loaded) {
  return {
    conversation,
    queue: "read",
    request: () => client.markRead(conversation, seq),
    isEcho: (event) => event.type === "read.updated" && (event.data.read_seq ?? 0) >= seq,
    me(me, { last_message }) {
      if (seq <= me.read_seq) return me;
      if (seq >= (last_message?.seq ?? 0)) return { ...me, read_seq: seq, unread_count: 0, unread_mentions: 0 };
      const read = loaded().filter(
        (one) => one.seq > me.read_seq && one.seq <= seq && one.sender !== client.user && !one.recalled_at,
      );
      const mentioning = read.filter((one) => one.mentions?.includes(client.user ?? ""));
      /** @type {(count: number, by: number) => number} */
      const lowered = (count, by) => (count < COUNTED_MAX ? Math.max(count - by, 0) : count);
      return {
        ...me,
        read_seq: seq,
        unread_count: lowered(me.unread_count, read.length),
        unread_mentions: lowered(me.unread_mentions, mentioning.length),
      };
    },
  };
}

/**
 * @param {Tidings} client
 * @param {string} conversation
 * @param {Partial<Settings>} settings
 * @returns {Change}
 */
export function setting(client, conversation, settings) {
  const given = copyOf(settings);
  return {
    conversation,
    queue: "settings",
    request: () => client.updateSettings(conversation, given),
    isEcho: (event) => event.type === "settings.updated",
    me: (me) => ({ ...me, ...given }),
  };
}

/**
 * As the server will get it, and safe from later changes by the app.
 * @template T
 * @param {T} fields
 * @returns {T}
 */
function copyOf(fields) {
  return JSON.parse(JSON.stringify({ ...fields }));
}

/** @param {Tidings} client */
function timeOf(client) {
  return new Date(client.serverNow()).toISOString();
}
