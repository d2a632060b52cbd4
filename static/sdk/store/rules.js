// What the server allows, so that an app offers only what can work. Without `features`, a rule assumes the
// server's default settings.

/** @import { Features, Message, Role, User } from "../types.js" */
/** @import { InboxItem } from "./types.js" */

const RANKS = { member: 0, admin: 1, owner: 2 };
const DEFAULT_TYPING_MEMBERS = 100;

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
 * @param {Features} [features]
 */
export function mayReact(conversation, features) {
  if (!conversation || !allows(features, "react")) return false;
  return conversation.posting !== "nobody" && !conversation.isSilenced;
}

/**
 * Whether the user may show that they are typing.
 * @param {InboxItem} conversation
 * @param {Features} [features]
 */
export function mayType(conversation, features) {
  if (whyCannotPost(conversation) || !allows(features, "signal")) return false;
  const membersMax = features ? (features.typing_members ?? 0) : DEFAULT_TYPING_MEMBERS;
  return conversation.kind !== "channel" || isAdmin(conversation) || conversation.member_count <= membersMax;
}

/**
 * Whether slow mode is on, and applies to this user.
 * @param {Pick<InboxItem, "me" | "slow_mode_seconds">} conversation
 */
export function isSlowed(conversation) {
  return conversation.slow_mode_seconds > 0 && !isAdmin(conversation);
}

/**
 * Whether the user may see bans, invites and reports here, and remove the reactions of others.
 * @param {InboxItem | undefined} conversation
 */
export function mayModerate(conversation) {
  return conversation !== undefined && conversation.kind !== "direct" && isAdmin(conversation);
}

/**
 * @param {InboxItem} conversation
 * @param {{user: string, role?: Role | undefined}} target One who is not a member has no role.
 * @param {string | undefined} me
 */
export function mayBan(conversation, { user, role = "member" }, me) {
  return mayModerate(conversation) && user !== me && RANKS[conversation.me.role] > RANKS[role];
}

/**
 * Whether a ban may come with a purge.
 * @param {InboxItem} conversation
 * @param {Features} [features]
 */
export function mayPurge(conversation, features) {
  return mayModerate(conversation) && allows(features, "recall");
}

/**
 * Whether the user may create invites, and open the conversation to anyone.
 * @param {InboxItem} conversation
 * @param {Features} [features]
 */
export function mayInvite(conversation, features) {
  return mayModerate(conversation) && allows(features, "add_members");
}

/**
 * @param {Message} message
 * @param {string | undefined} me
 */
export function mayReport({ sender, recalled_at }, me) {
  return sender !== me && !recalled_at;
}

/** @param {Message} message */
export function mayForward(message) {
  return !message.recalled_at && !isStreaming(message);
}

/**
 * Whether its text is still growing.
 * @param {Pick<Message, "stream">} message
 */
export function isStreaming({ stream }) {
  return stream?.state === "open";
}

/**
 * @param {Message} message
 * @param {InboxItem | undefined} conversation
 */
export function mayStop(message, conversation) {
  return isStreaming(message) && conversation !== undefined && !whyCannotPost(conversation);
}

/**
 * As far as the message decides it.
 * @param {Message} message
 * @param {string | undefined} me
 */
export function mayEdit(message, me) {
  const { sender, recalled_at, forwarded_from } = message;
  return me !== undefined && sender === me && !recalled_at && !forwarded_from && !isStreaming(message);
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

/**
 * @param {Features | undefined} features
 * @param {string} setting Under `users_may`.
 */
function allows(features, setting) {
  // A server of version 0.1.0, which has no `typing_members`, always allows these two and does not list them.
  const isUnlisted = features?.typing_members === undefined && (setting === "react" || setting === "signal");
  return !features || isUnlisted || features.users_may.includes(setting);
}
