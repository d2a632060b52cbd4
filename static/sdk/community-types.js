// The shapes of the routes for joining, contacts and moderation. Times are RFC 3339.

/** @import { Message, Paging } from "./types.js" */

/**
 * What a user may know of a conversation before joining it.
 * @typedef {object} DirectoryEntry
 * @property {string} id
 * @property {"group" | "channel"} kind
 * @property {string | null} name
 * @property {string | null} description
 * @property {string | null} avatar_url
 * @property {number} member_count
 * @property {boolean} is_member
 */

/**
 * `q` matches words of the name and the description. `tenant` is for the system, which otherwise gets the
 * conversations that have none.
 * @typedef {{q?: string | undefined, tenant?: string} & Paging} DirectoryQuery
 */

/** @typedef {{expires_at?: string, max_uses?: number}} NewInvite */

/**
 * It works only while its creator is an admin of the conversation.
 * @typedef {object} Invite
 * @property {string} code
 * @property {string} conversation_id
 * @property {string | null} created_by Null for the system.
 * @property {string} created_at
 * @property {string | null} expires_at
 * @property {number | null} max_uses
 * @property {number} uses
 */

/** @typedef {{conversation: DirectoryEntry, expires_at: string | null}} InvitePreview */

/** @typedef {"outgoing" | "incoming" | "accepted"} ContactState */
/** @typedef {{user: string, state: ContactState, created_at: string}} Contact */

/**
 * Without `until`, the ban does not end. `purge` also recalls the user's messages and removes their reactions.
 * @typedef {{until?: string, purge?: boolean}} NewBan
 */

/**
 * @typedef {object} Ban
 * @property {string} user
 * @property {string | null} until
 * @property {string | null} banned_by Null for the system.
 * @property {string} created_at
 * @property {boolean} purging Whether their messages and reactions are still being removed.
 */

/** @typedef {"open" | "dismissed" | "actioned"} ReportState */

/**
 * @typedef {object} Report
 * @property {string} id
 * @property {string} conversation_id
 * @property {Message} message As it stood when it was reported. Its files are copies, which `getFile` does not serve.
 * @property {string} reporter
 * @property {string} reason
 * @property {ReportState} state
 * @property {string} created_at
 */

/** @typedef {{state?: ReportState | undefined, conversation_id?: string | undefined}} ReportFilters */

export {};
