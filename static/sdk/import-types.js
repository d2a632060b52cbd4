// The shapes of the routes that import and export. Times are RFC 3339.

/** @import { ConversationFields, ForwardedFrom, Metadata, Role, StreamState } from "./types.js" */

/**
 * It needs `text`, `metadata` or `attachments`, unless it has `recalled_at`.
 * @typedef {object} OldMessage
 * @property {string} client_id Its id in the source. One that is already there is skipped.
 * @property {string} created_at
 * @property {string} [sender] Absent for a system message.
 * @property {string} [text]
 * @property {Metadata} [metadata]
 * @property {string[]} [mentions]
 * @property {{id: string}[]} [attachments]
 * @property {string} [reply_to] The `client_id` of the earlier message that it quotes.
 * @property {string} [thread] The `client_id` of its thread's root.
 * @property {Record<string, string[]>} [reactions] The users who reacted with each emoji.
 * @property {boolean} [pinned]
 * @property {ForwardedFrom} [forwarded_from]
 * @property {Exclude<StreamState, "open">} [stream] How it ended, if it was streamed.
 * @property {string} [edited_at]
 * @property {string} [recalled_at]
 * @property {string} [expires_at]
 */

/**
 * `pair` is two users, and asks for their direct conversation in place of `conversation_id`.
 * @typedef {{users?: string[], conversation_id?: string, pair?: string[], client_ids?: string[]}} ImportQuery
 */

/**
 * @typedef {object} ImportConversationStatus
 * @property {string} id
 * @property {ConversationFields["kind"]} kind
 * @property {string | null} tenant
 * @property {string | null} client_id What the system gave when it created the conversation.
 * @property {boolean} is_dissolved
 * @property {boolean} is_live It has a message that was not imported, so it takes no more.
 * @property {string | null} newest_at The time of its last imported message.
 * @property {number} pins
 * @property {Record<string, ImportMessageStatus>} messages Each of `client_ids` that has been imported.
 */

/** @typedef {{seq: number, is_reply: boolean, is_recalled: boolean, edited_at: string | null}} ImportMessageStatus */

/**
 * @typedef {{
 *   id: string, tenant: string | null, has_profile: boolean, is_banned: boolean, is_erased: boolean
 * }} ImportUserStatus
 */

/** @typedef {{users: ImportUserStatus[], conversation: ImportConversationStatus | null}} ImportLookup */

/**
 * @typedef {{
 *   id: string, name?: string, avatar_url?: string, metadata?: Metadata, tenant?: string, banned_until?: string,
 *   username?: string
 * }} UserRecord
 */

/**
 * @typedef {Pick<ConversationFields, "kind" | "history" | "posting"> & {
 *   id: string, name?: string, metadata?: Metadata, message_ttl_seconds?: number, tenant?: string, created_at?: string,
 *   dissolved?: boolean, join?: ConversationFields["join"], description?: string, avatar_url?: string,
 *   slow_mode_seconds?: number
 * }} ConversationRecord
 */

/**
 * `history_after` is the `id` of the last message that they joined too late to see.
 * @typedef {{
 *   conversation_id: string, user: string, role?: Role, silenced_until?: string, history_after?: string
 * }} MemberRecord
 */

/** @typedef {{conversation_id: string, user: string, until?: string}} BanRecord */
/** @typedef {{user: string, contact: string}} ContactRecord An accepted contact has one in each direction. */

/** @typedef {{name: string, content_type?: string, path?: string, url?: string}} FileRecord */

/**
 * `thread` and `reply_to` hold the `id` of another record.
 * @typedef {Omit<OldMessage, "client_id" | "attachments" | "forwarded_from"> & {
 *   conversation_id: string, id: string, files?: FileRecord[], forwarded_at?: string, forwarded_sender?: string
 * }} MessageRecord
 */

/**
 * A conversation comes no later than its members and its messages, which are in order.
 * @typedef {object} ExportPage
 * @property {UserRecord[]} users
 * @property {{user: string, blocked: string}[]} blocks
 * @property {ContactRecord[]} contacts
 * @property {ConversationRecord[]} conversations
 * @property {MemberRecord[]} members
 * @property {BanRecord[]} bans
 * @property {MessageRecord[]} messages
 * @property {string | null} next
 */

export {};
