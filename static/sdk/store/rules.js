// What the server allows, so that an app offers only what can work.

/** @import { Message, User } from "../types.js" */
/** @import { InboxItem } from "./types.js" */

/** @param {Pick<InboxItem, "me">} conversation */
export function isAdmin({ me }) {
  return me.role !== "member";
}

/**
 * Why the user cannot write here, if they cannot. A block is not known in advance.
 * @param {InboxItem} conversation
 * @returns {"silenced" | "closed" | "admins_only" | undefined}
 */
export function whyCannotPost(conversation) {
  if (conversation.isSilenced) return "silenced";
  if (conversation.posting === "nobody") return "closed";
  return conversation.posting === "admins" && !isAdmin(conversation) ? "admins_only" : undefined;
}

/**
 * Whether reactions may be added. One's own may always be taken back.
 * @param {InboxItem | undefined} conversation
 */
export function mayReact(conversation) {
  return conversation !== undefined && conversation.posting !== "nobody" && !conversation.isSilenced;
}

/** @param {InboxItem} conversation */
export function maySignal(conversation) {
  return !whyCannotPost(conversation) && (conversation.kind !== "channel" || isAdmin(conversation));
}

/**
 * @param {Pick<Message, "my_reactions">} message
 * @param {string} emoji In any spelling.
 */
export function hasReacted({ my_reactions }, emoji) {
  return spellingAmong(my_reactions, emoji) !== undefined;
}

/**
 * The server keeps the spelling that a message had first, with or without a variation selector.
 * @param {string[] | undefined} spellings
 * @param {string} emoji
 */
export function spellingAmong(spellings, emoji) {
  return spellings?.find((one) => one === emoji) ?? spellings?.find((one) => bareEmoji(one) === bareEmoji(emoji));
}

/** @param {string} emoji */
export function bareEmoji(emoji) {
  return emoji.replace(/\ufe0e|\ufe0f/g, "");
}

/** @param {Pick<User, "id" | "name">} user */
export function nameOf({ id, name }) {
  return name?.trim() || id;
}
