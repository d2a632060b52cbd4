// The shapes of the store's snapshots and options. A snapshot is never changed.

/** @import { Ban, Contact, DirectoryEntry, Invite, InvitePreview, Report } from "../community-types.js" */
/**
 * @import { Attachment, Conversation, Features, Me, Member, Message, NativeFile, Options, Outgoing,
 *   State } from "../types.js"
 */

/**
 * Fit for React's `useSyncExternalStore`.
 * @template Snapshot
 * @typedef {object} Source
 * @property {(listener: () => void) => () => void} subscribe Loads the data, and keeps it current until unsubscribed.
 * @property {() => Snapshot} getSnapshot Starts nothing, and gives the same object until its content changes.
 */

/** @typedef {Pick<Message, "conversation_id" | "seq" | "my_reactions">} MessageRef */
/** @typedef {Conversation & {me: Me}} Joined */

/**
 * `title` is empty if there is neither a name nor another member. `peer` is the other user of a direct conversation.
 * `nextSendAt` is the server's time until which slow mode makes the user wait.
 * @typedef {Joined & {
 *   title: string, peer: string | undefined, isSilenced: boolean, nextSendAt: string | undefined, refusedCount: number
 * }} InboxItem
 */

/** @typedef {Member & {isSilenced: boolean}} MemberItem */

/**
 * @typedef {object} MemberEvent
 * @property {number} seq
 * @property {"member.added" | "member.removed"} type
 * @property {string | null} actor
 * @property {string[]} users
 * @property {string} at
 * @property {boolean} [banned] The removal was a ban.
 */

/** @typedef {{code: string, reason?: string | undefined, detail: string}} Refusal */

/**
 * It is queued, unless it has an `error`. It has `heldUntil` while slow mode holds it back.
 * @typedef {Outgoing & {error?: Refusal, heldUntil?: string}} Unsent
 */

/**
 * @typedef {object} Upload
 * @property {number} id
 * @property {Blob | NativeFile} file
 * @property {string} name
 * @property {number} progress From 0 to 1.
 * @property {Attachment} [attachment] Once it is uploaded.
 * @property {Error} [error]
 */

/** @typedef {{isLoaded: boolean, error: Error | undefined}} Status */
/** @typedef {Status & {isLoading: boolean}} PagedStatus */

/** @typedef {Readonly<{state: State, user: string | undefined, error: Error | undefined}>} ConnectionSnapshot */
/** @typedef {{messages: number, mentions: number, conversations: number}} Unread */
/** @typedef {Readonly<PagedStatus & {conversations: readonly InboxItem[], unread: Unread, hasMore: boolean}>} InboxSnapshot */
/** @typedef {Readonly<Status & {conversation: InboxItem | undefined}>} ConversationSnapshot */

/**
 * @typedef {Readonly<PagedStatus & {
 *   messages: readonly Message[], memberEvents: readonly MemberEvent[], unsent: readonly Unsent[],
 *   hasOlder: boolean, hasNewer: boolean
 * }>} MessagesSnapshot
 */

/** @typedef {Readonly<{message: Message | undefined, isLoaded: boolean}>} MessageSnapshot */
/** @typedef {Readonly<Status & {messages: readonly Message[]}>} PinsSnapshot */
/** @typedef {Readonly<PagedStatus & {messages: readonly Message[], hasMore: boolean}>} SearchSnapshot */
/** @typedef {Readonly<Status & {members: readonly MemberItem[]}>} MembersSnapshot */
/** @typedef {Readonly<Status & {users: readonly string[]}>} BlocksSnapshot */
/** @typedef {Readonly<{online: boolean, last_seen_at: string | null}>} PresenceSnapshot */
/** @typedef {Readonly<Status & {features: Features | undefined}>} FeaturesSnapshot */
/** @typedef {Readonly<Status & {contacts: readonly Pick<Contact, "user" | "state">[]}>} ContactsSnapshot */
/** @typedef {Readonly<Status & {invite: InvitePreview | undefined}>} InviteSnapshot */

/**
 * @template {string} Field
 * @template Item
 * @typedef {Readonly<PagedStatus & {hasMore: boolean} & Record<Field, readonly Item[]>>} ListSnapshot
 */

/** @typedef {ListSnapshot<"conversations", DirectoryEntry>} DirectorySnapshot */
/** @typedef {ListSnapshot<"invites", Invite>} InvitesSnapshot */
/** @typedef {ListSnapshot<"bans", Ban>} BansSnapshot */
/** @typedef {ListSnapshot<"reports", Report>} ReportsSnapshot */

/** @typedef {{retry: () => void}} Retry */
/** @typedef {{loadMore: () => Promise<void>}} LoadMore Its failure shows as the snapshot's `error`. */
/** @typedef {LoadMore & Retry & {refresh: () => void}} ListMethods */

/**
 * A failure shows as the snapshot's `error`.
 * @typedef {object} WindowMethods
 * @property {() => Promise<void>} loadOlder
 * @property {() => Promise<void>} loadNewer
 * @property {(seq?: number) => Promise<void>} jump To that message, or to the latest.
 * @property {(isAtEnd: boolean) => void} follow False keeps new messages from pushing old ones out of a full window.
 * @property {() => void} retry
 */

/**
 * @typedef {object} UploadMethods
 * @property {(file: Blob | NativeFile, options?: {name?: string, original?: boolean}) => void} add
 * @property {(id: number) => void} remove
 * @property {(id: number) => void} retry
 * @property {() => void} clear
 */

/**
 * Where one user's refused messages outlast the store.
 * @typedef {object} RefusedStorage
 * @property {() => Unsent[] | undefined | Promise<Unsent[] | undefined>} load
 * @property {(messages: Unsent[]) => unknown} save It is awaited before it is called again.
 */

/** @typedef {Omit<Options, "resume"> & {refused?: RefusedStorage}} StoreOptions */

export {};
