// The shapes of the API under /v1, and of what an app gives the library. Times are RFC 3339.

/** @import { ContactState } from "./community-types.js" */

/** @typedef {Record<string, unknown>} Metadata */
/** @typedef {"owner" | "admin" | "member"} Role */
/** @typedef {{cursor?: string | undefined, limit?: number}} Paging */

/**
 * @template T
 * @typedef {{items: T[], next: string | null}} Page
 */

/**
 * A page by sequence number, always ascending.
 * @template T
 * @typedef {{items: T[], has_more: boolean}} Slice
 */

/**
 * @typedef {object} Features
 * @property {boolean} accounts
 * @property {boolean} registration Whether anyone may register.
 * @property {boolean} demo
 * @property {boolean} search
 * @property {string[]} users_may
 * @property {number} text_bytes
 * @property {number} file_bytes
 * @property {number} attachments
 * @property {number} [metadata_bytes] This and the next thirteen are the settings of the same names under `limits`. A
 *   server of version 0.1.0 leaves them out.
 * @property {number} [metadata_levels]
 * @property {number} [name_bytes]
 * @property {number} [url_bytes]
 * @property {number} [body_bytes]
 * @property {number} [mentions]
 * @property {number} [message_emoji]
 * @property {number} [pins]
 * @property {number} [group_members]
 * @property {number} [description_bytes]
 * @property {number} [reason_bytes]
 * @property {number} [typing_members]
 * @property {number} [stream_bytes]
 * @property {number} [stream_idle_seconds]
 * @property {number} recall_seconds How long an author may recall a message, or 0 if for ever.
 * @property {number} message_seconds How long the server keeps messages, or 0 if for ever.
 * @property {PushProvider[]} [push_providers] Those that are set up. A server of version 0.1.0 leaves it out.
 * @property {string} [web_push_key] The `applicationServerKey` for a browser's subscription, if Web Push is set up.
 */

/**
 * @typedef {object} User
 * @property {string} id
 * @property {string | null} name
 * @property {string | null} avatar_url
 * @property {Metadata} metadata
 * @property {string | null} [banned_until] Only the system sees and sets it.
 * @property {string | null} [tenant] Absent if there is none. Only the system sets it, and null clears it.
 * @property {string} [username] Of a built-in account. It cannot be changed.
 */

/**
 * Give at most one of `id`, `q`, `username` and `tenant`. `tenant` is for the system, and null means those with none.
 * @typedef {{id?: string[], q?: string, username?: string, tenant?: string | null} & Paging} UserQuery
 */

/**
 * Only the system may leave out `current_password`.
 * @typedef {{password: string, current_password?: string}} PasswordChange
 */

/** @typedef {{username: string, password: string}} Credentials */
/** @typedef {{user: string, token: string, expires_at: string, refresh_token: string}} Login */
/** @typedef {{user: string, online: boolean, last_seen_at: string | null}} Presence */
/** @typedef {{device: string, online: boolean | null, acked: number, last_seen_at: string, push?: PushState}} OwnDevice */
/** @typedef {{user: string, role: Role, silenced_until: string | null}} Standing */
/** @typedef {Standing & {read_seq: number, joined_seq: number}} Member */

/** @typedef {"apns" | "fcm" | "expo" | "web"} PushProvider */
/** @typedef {"all" | "mentions" | "none"} NotifyLevel */

/**
 * `sandbox` is for a development build's token, and `fid` is a Firebase installation id. `subscription` is a browser's
 * `PushSubscription`, or what its `toJSON` gives.
 * @typedef {{provider: "apns", token: string, sandbox?: boolean}
 *   | {provider: "fcm" | "expo", token: string}
 *   | {provider: "fcm", fid: string}
 *   | {provider: "web", subscription: {endpoint?: string, keys?: Record<string, string>}}
 * } PushRegistration
 */

/**
 * A token that its provider no longer takes has a `disabled_reason`, until one is registered again.
 * @typedef {{provider: PushProvider, disabled_reason?: string}} PushState
 */

/**
 * @typedef {object} NotificationPreferences
 * @property {NotifyLevel} level A conversation's `notify` takes its place.
 * @property {boolean} preview Without it, a notification has no text and no names.
 * @property {string | null} paused_until
 * @property {{from: string, to: string, time_zone: string} | null} quiet_hours Like `22:00` and `Europe/Berlin`.
 */

/**
 * @typedef {object} ConversationFields
 * @property {"direct" | "group" | "channel"} kind
 * @property {string | null} name
 * @property {Metadata} metadata
 * @property {"all" | "since_joined"} history
 * @property {"members" | "admins" | "nobody"} posting
 * @property {number | null} message_ttl_seconds Messages that are sent while it is set expire after this long.
 * @property {"invite" | "open"} join An open one is in the directory, and any user of its tenant may join it.
 * @property {string | null} description
 * @property {string | null} avatar_url
 * @property {number} slow_mode_seconds How long a member below admin must wait between two messages, or 0.
 */

/**
 * @typedef {ConversationFields & {
 *   id: string, tenant: string | null, member_count: number, created_at: string
 * }} ConversationFacts
 */

/**
 * @typedef {object} ConversationFilters
 * @property {ConversationFields["kind"]} [kind]
 * @property {Record<string, string | number | boolean | null>} [metadata] Up to 16 top-level fields, which must all be
 *   equal.
 * @property {string} [member] For the system.
 * @property {string | null} [tenant] For the system. Null means those with none.
 * @property {boolean} [archived]
 * @property {boolean} [unread]
 * @property {"last_message" | "id"} [order] The system needs `member` for `last_message`.
 */

/** @typedef {ConversationFilters & Paging} ConversationQuery */

/**
 * A snapshot: apply to it only events past `last_seq`. The system gets no `me`. Every message up to
 * `imported_seq` was imported, and it is absent if none was.
 * @typedef {ConversationFacts & {
 *   last_seq: number, imported_seq?: number, last_message?: Message | null, members_preview: User[], me?: Me
 * }} Conversation
 */

/**
 * `id`, `owner`, `tenant` and `created_at` are for the system. `created_at` is when an imported conversation began.
 * @typedef {Pick<ConversationFields, "kind"> & Partial<ConversationFields> & {
 *   members?: string[], client_id?: string, id?: string, owner?: string, tenant?: string, created_at?: string
 * }} NewConversation
 */

/**
 * `notify` is absent while the user's own level applies, and null returns to that.
 * @typedef {{
 *   muted: boolean, pinned: boolean, archived: boolean, draft: string | null, notify?: NotifyLevel | null
 * }} Settings
 */

/** @typedef {{read_seq: number, unread_count: number, unread_mentions: number}} Reading */
/** @typedef {Settings & Reading & {role: Role, first_seq: number, cleared_seq: number, silenced_until: string | null}} Me */

/**
 * @typedef {object} Attachment
 * @property {string} id
 * @property {string} name
 * @property {number} size
 * @property {string} content_type
 * @property {string} url
 * @property {string} url_expires_at
 * @property {number} [width] As displayed. It comes with `height` and `thumbnail_url`, for a picture that the server
 *   could decode.
 * @property {number} [height]
 * @property {string} [thumbnail_url] A still of at most 640 pixels a side. It expires with `url`.
 */

/**
 * @typedef {object} UploadOptions
 * @property {boolean} [original] Keeps a picture's GPS location, which the server otherwise removes.
 * @property {AbortSignal} [signal]
 * @property {(sent: number, total: number) => void} [onProgress] In bytes. Node cannot tell, and never calls it.
 */

/**
 * A file on a phone, as React Native's pickers and cameras give it.
 * @typedef {{uri: string, type?: string | null, mimeType?: string | null}} NativeFile
 */

/**
 * @typedef {object} Draft
 * @property {string} [text]
 * @property {Metadata} [metadata]
 * @property {{id: string}[]} [attachments]
 * @property {string[]} [mentions]
 * @property {number} [reply_to]
 * @property {number} [thread]
 * @property {string} [client_id]
 * @property {boolean} [silent] Causes no push notification and no `message.notify`.
 * @property {string} [sender] For the system.
 * @property {{conversation_id: string, seq: number}} [forward] The message to copy, in place of `text`, `metadata`,
 *   `attachments` and `mentions`.
 * @property {boolean} [streaming] Leaves the message open for `appendMessage`. `streamMessage` does all of it.
 */

/** @typedef {"open" | "complete" | "stopped" | "interrupted"} StreamState */

/**
 * `length` counts the UTF-8 bytes of the message's text.
 * @typedef {{state: StreamState, length: number}} StreamStatus
 */

/**
 * `offset` counts UTF-8 bytes. `final` ends the stream as `complete`, and `abort` as `interrupted`.
 * @typedef {{offset: number, text: string, final?: boolean, abort?: boolean}} Append
 */

/** @typedef {AsyncIterable<string> | Iterable<string> | ReadableStream<string>} TextPieces */

/**
 * A function is called once the message is open. Its signal aborts if the stream ends before the source does.
 * @typedef {TextPieces | ((signal: AbortSignal) => TextPieces | PromiseLike<TextPieces>)} TextSource
 */

/**
 * @typedef {object} StreamControls
 * @property {AbortSignal} [signal] Ends the stream as `interrupted`, and rejects the call with the signal's reason.
 * @property {(message: Message) => void} [onOpen] Called before the source is read.
 * @property {number} [keepAliveMs] How long the source may be silent before an empty append: 2,000 by default.
 * @property {number} [retryMs] How long a failing request is repeated: 60,000 by default.
 */

/** @typedef {Omit<Draft, "forward" | "streaming"> & StreamControls} StreamOptions */

/**
 * The first author of a forwarded message, or null for the system, and when they wrote it.
 * @typedef {{sender: string | null, created_at: string}} ForwardedFrom
 */

/**
 * What is null, empty or false is left out.
 * @typedef {object} Message
 * @property {string} conversation_id
 * @property {number} seq
 * @property {number} updated_seq The last event that this copy reflects. An append is no event.
 * @property {"user" | "system"} kind
 * @property {string | null} [sender]
 * @property {string} [client_id]
 * @property {string} [text]
 * @property {Metadata} [metadata]
 * @property {string[]} [mentions]
 * @property {Attachment[]} [attachments]
 * @property {number} [reply_to]
 * @property {number} [thread]
 * @property {number} [reply_count]
 * @property {Record<string, number>} [reactions]
 * @property {string[]} [my_reactions] Never in an event.
 * @property {boolean} [pinned]
 * @property {ForwardedFrom} [forwarded_from]
 * @property {StreamStatus} [stream] If it was streamed. It then has `text`, even if that is empty.
 * @property {boolean} [purged] It is recalled and in no list. Show it only where it is quoted.
 * @property {string} created_at
 * @property {string} [edited_at]
 * @property {string} [recalled_at]
 * @property {string} [expires_at] Drop the message then, without waiting for `history.expired`.
 */

/**
 * @typedef {object} HistoryQuery
 * @property {number} [before]
 * @property {number} [after]
 * @property {number} [around]
 * @property {number[]} [seqs]
 * @property {string} [client_id]
 * @property {number} [thread]
 * @property {boolean} [roots]
 * @property {string} [sender]
 * @property {boolean} [recalled]
 * @property {number} [limit]
 */

/**
 * `data` is empty if the user may not see the event, or its message has expired. A channel's events have no `user_seq`,
 * and private ones no `seq`.
 * @template {string} Type
 * @template Data
 * @typedef {{
 *   id: string, type: Type, conversation_id: string, seq?: number, user_seq?: number, actor: string | null,
 *   at: string, data: Partial<Data>
 * }} EventOf
 */

/**
 * A root's `reply_count`, as of its `updated_seq`.
 * @typedef {{message_seq: number, reply_count: number, updated_seq: number}} ThreadCount
 */

/**
 * The `actor` of a reaction's event is the reaction's owner. If somebody else removed it, `removed_by` is that user, or
 * null for the system. A purge's `kept` are the roots that stay in the history, recalled, because they have replies.
 * @typedef {EventOf<`conversation.${"created" | "updated" | "dissolved"}`, {conversation: ConversationFacts}>
 *   | EventOf<`member.${"added" | "updated" | "removed"}`, {members: Standing[], member_count: number, banned: true}>
 *   | EventOf<`message.${"created" | "edited"}`, {message: Message, thread_reply_count: number}>
 *   | EventOf<`message.${"recalled" | "pinned" | "unpinned"}`, {message_seq: number}>
 *   | EventOf<`reaction.${"added" | "removed"}`, {
 *       message_seq: number, emoji: string, count: number, removed_by: string | null
 *     }>
 *   | EventOf<"read.updated", Reading & {last_seq: number}>
 *   | EventOf<"settings.updated", {me: Me, last_seq: number}>
 *   | EventOf<"messages.hidden", {seqs: number[], threads: ThreadCount[]}>
 *   | EventOf<"history.cleared" | "history.imported", {through_seq: number}>
 *   | EventOf<"history.expired", {through_seq: number, seqs: number[], threads: ThreadCount[]}>
 *   | EventOf<"messages.purged", {
 *       user: string, after_seq: number, through_seq: number, threads: ThreadCount[], kept: number[]
 *     }>
 *   | EventOf<"moderation.updated", {list: "reports" | "bans" | "invites"}>
 * } ConversationEvent
 */

/**
 * It belongs to no conversation. `state` is null once the contact or the request is gone.
 * @typedef {Omit<EventOf<"contact.updated", {user: string, state: ContactState | null}>, "conversation_id"> & {
 *   conversation_id?: undefined
 * }} ContactEvent
 */

/**
 * Other types may come too, such as `unknown` with empty `data`. Pass over them.
 * @typedef {ConversationEvent | ContactEvent} ChatEvent
 */

/** @typedef {{head: number, epoch: string, channels: Record<string, number>}} Heads */

/**
 * `after_id` is the id of the event at `after`. A server of version 0.1.0 leaves it out.
 * @typedef {Heads & {
 *   user: string, after: number, after_id?: string | null, reset: boolean, expires_at: string, heartbeat_seconds: number
 * }} Ready
 */

/** @typedef {{name: string, conversation_id?: string, user: string | null, data: Metadata}} Signal */

/**
 * A message in the outgoing queue.
 * @typedef {{conversation_id: string, draft: Draft & {client_id: string}, queued_at: string}} Outgoing
 */

/**
 * `offline` is trying again by itself. `closed` is final.
 * @typedef {"connecting" | "online" | "offline" | "closed"} State
 */

/**
 * A token, or a function that gets one. `stale` is the one that was refused or is about to expire.
 * @typedef {string | ((stale?: string) => string | Promise<string>)} TokenSource
 */

/**
 * Text by key, like `localStorage` or React Native's AsyncStorage.
 * @typedef {object} KeyValues
 * @property {(key: string) => string | null | undefined | PromiseLike<string | null | undefined>} getItem
 * @property {(key: string, value: string) => unknown} setItem May return a promise.
 * @property {(key: string) => unknown} removeItem Likewise.
 */

/**
 * @typedef {object} ApiOptions
 * @property {string | URL} url The server's address.
 * @property {TokenSource} [token]
 * @property {number} [timeoutMs] How long an answer may take: 15,000 by default.
 */

/**
 * @typedef {object} Handlers
 * @property {(event: ChatEvent) => unknown} [onEvent] Gets each event once, in order, and one at a time. The event is
 *   acknowledged when this has returned or its promise is fulfilled, and comes again if this fails.
 * @property {() => unknown} [onReset] Load your state afresh: this is a first start, or events were passed over or lost.
 *   It is awaited and repeated like `onEvent`.
 * @property {(signal: Signal) => void} [onSignal] Typing, presence, read marks and the app's own signals.
 * @property {(state: State, cause?: Error) => void} [onState]
 * @property {(outgoing: Outgoing, message: Message) => void} [onSent] Also for what an earlier run queued.
 * @property {(outgoing: Outgoing, error: Error) => void} [onRefused] Likewise. It has left the queue.
 * @property {(conversation: string, until: string | undefined) => void} [onHeld] Slow mode holds the conversation's
 *   queued messages back until that time. It is called with no time when they are tried again.
 * @property {() => boolean} [isSignedIn] Asked before each request, message, signal and event. False closes the client.
 * @property {(error: unknown) => void} [onError] What a handler or the storage threw. By default it is logged.
 */

/**
 * @typedef {object} DeviceOptions
 * @property {string} [device] By default one is made up and stored, and in a browser each tab has its own.
 * @property {KeyValues} [storage] For the queue and the place: by default the browser's, or else memory.
 * @property {boolean} [resume] False starts at the present, with `onReset`, for an app that keeps nothing between runs.
 */

/** @typedef {ApiOptions & {token: TokenSource} & Handlers & DeviceOptions} Options */

export {};
