// The shapes of the operator's API under /admin/v1.

/** @import { PushProvider, PushState, StreamState } from "./types.js" */

/**
 * `down` is also a dependency that answers but cannot do its work.
 * @typedef {{state: "up" | "down" | "off", error?: string}} Health
 */

/**
 * @typedef {object} Backlog
 * @property {number} pending
 * @property {number} dead
 * @property {number} oldest_seconds
 * @property {boolean} [at_least] It was too large to count, and its figures are lower bounds.
 * @property {string} [last_error] Of the oldest pending job, or else of the oldest dead one.
 * @property {boolean} [unconfigured] The replica's settings do not have this destination.
 */

/** @typedef {{done: number, total: number}} Progress */
/** @typedef {{events: number, jobs: number}} Tally */

/**
 * @typedef {object} Replica
 * @property {string} id
 * @property {string} version
 * @property {number} [feature_level]
 * @property {boolean} redis
 * @property {boolean} rabbitmq
 * @property {string} started_at
 * @property {string} expires_at
 */

/**
 * Commits that the database was found to have lost.
 * @typedef {object} Loss
 * @property {string} found_at
 * @property {string} [since]
 * @property {string} until
 * @property {number} commits
 * @property {number} messages
 */

/**
 * As the replica that answered sees it. What it could not read is absent.
 * @typedef {object} Status
 * @property {string} version
 * @property {string} replica
 * @property {string} epoch
 * @property {number} [feature_level]
 * @property {number} connections
 * @property {boolean} degraded
 * @property {string[]} warnings
 * @property {{
 *   database: Health & {kind: string}, redis: Health, opensearch: Health, files?: Health, jwks?: Health,
 *   rabbitmq: Health & {queues?: {ready: Record<string, number>, dead_letters: number}}
 * } & Partial<Record<PushProvider, Health>>} dependencies A push provider is absent unless it is set up.
 * @property {Replica[]} [replicas]
 * @property {Record<string, Backlog>} [outbox]
 * @property {number} [erasures]
 * @property {Progress} [reindex]
 * @property {Loss} [last_loss]
 */

/**
 * `unknown` is a kind that a later version of the server wrote.
 * @typedef {"token.mint" | `user.${"act_as" | "export" | "erase" | "ban" | "unban" | "revoke" | "register"}`
 *   | "password.reset" | "conversation.purge" | "conversation.import" | "installation.export"
 *   | `member.${"ban" | "unban"}` | `outbox.${"replay" | "discard"}` | "unknown"
 * } ActionKind
 */

/**
 * An entry of the action log.
 * @typedef {object} Action
 * @property {string} at
 * @property {string} key The name of the API key.
 * @property {ActionKind} action
 * @property {string} [user] Who was acted on, or acted as.
 * @property {string} [conversation_id]
 * @property {string} [route] The method and route of a request that was made as a user.
 * @property {string} trace_id
 */

/**
 * Leave out a filter that is not wanted: an empty string does not mean "any".
 * @typedef {{key?: string | undefined, user?: string | undefined} & import("./types.js").Paging} ActionQuery
 */

/**
 * @typedef {object} Job
 * @property {string} id
 * @property {string} destination
 * @property {"pending" | "published" | "done" | "dead"} state
 * @property {string[]} events
 * @property {number} attempts
 * @property {string | null} last_error
 * @property {string | null} lease_owner
 * @property {string} due_at When the next try is due; or when it became done or dead.
 * @property {string} created_at
 */

/** @typedef {{conversation_id: string, seq: number, type: string, message_seq: number | null}} EventSummary */

/**
 * `carries` has the first five events, without private ones. A server of version 0.1.0 leaves it out.
 * @typedef {Job & {carries?: EventSummary[]}} ListedJob
 */

/**
 * @typedef {{ids: string[]}
 *   | {destination: string, state: "dead", until?: string}
 *   | {destination: string, conversation_id: string, from_seq?: number, to_seq?: number}
 *   | {destination: string, since: string, until?: string}
 * } ReplaySelection
 */

/**
 * Pass a dry run's `until` or `to_seq` to the replay, which then takes in nothing that was not counted.
 * @typedef {Tally & {next: string | null, until?: string, to_seq?: number}} Replayed
 */

/** @typedef {{id: string, name: string | null, username: string | null, is_exact: boolean}} Candidate */

/**
 * With `around`, each page holds the messages nearest to that time among those that it read.
 * @typedef {{
 *   sender?: string, recipient?: string, client_id?: string, since?: string, until?: string, around?: string
 * }} MessageQuery
 */

/**
 * @typedef {object} FoundMessage
 * @property {string} conversation_id
 * @property {string | null} conversation_name
 * @property {number} seq
 * @property {string | null} sender
 * @property {string | null} sender_name
 * @property {string | null} client_id
 * @property {string} created_at
 */

/**
 * `accepted` means by the provider. `reason` says why it was suppressed, or is the provider's code or the error.
 * @typedef {{state: "pending" | "accepted" | "suppressed" | "failed", reason?: string}} NotificationOutcome
 */

/** @typedef {NotificationOutcome & {device: string, provider: PushProvider}} TestNotification */

/**
 * @typedef {object} DeviceProgress
 * @property {string} device
 * @property {"waiting" | "unacked" | "acked" | "skipped"} state
 * @property {boolean} [is_newer] The device first connected after the message.
 * @property {NotificationOutcome} [notification] Absent if no provider is set up, or the record is no longer kept.
 */

/**
 * A user, and how they stand to a message now.
 * @typedef {{user: string, name: string | null, is_member: boolean, may_see: boolean, has_read: boolean}} Sight
 */

/**
 * Only a channel's member has `devices`.
 * @typedef {Sight & {
 *   reason: "imported" | "channel" | "too_old" | "removed" | "joined_later" | "not_member",
 *   removed_at: string | null, devices?: {device: string, notification: NotificationOutcome}[]
 * }} Absent
 */

/**
 * @typedef {object} Trace
 * @property {string} event
 * @property {string} committed_at
 * @property {string | null} conversation_name
 * @property {string | null} sender
 * @property {string | null} sender_name
 * @property {string | null} recalled_at
 * @property {StreamState | null} [stream] A server of version 0.1.0 leaves it out.
 * @property {boolean} expired
 * @property {string | null} dissolved_at
 * @property {boolean} in_channel
 * @property {boolean} too_old The record of its recipients is gone.
 * @property {boolean} [imported] It was imported, and so has no recipients. A server of version 0.1.0 leaves it out.
 * @property {Job[]} jobs
 * @property {(Sight & {user_seq: number, devices: DeviceProgress[]})[]} recipients
 * @property {Absent} [absent] Why the user who was asked for is not a recipient.
 * @property {string | null} next
 * @property {string} [ledger_error]
 */

/**
 * @typedef {object} DeviceReport
 * @property {string} device
 * @property {boolean | null} online
 * @property {string | null} replica
 * @property {number} acked
 * @property {number} behind
 * @property {number | null} unacked
 * @property {number | null} oldest_unacked_seconds
 * @property {string} last_seen_at
 * @property {PushState} [push]
 */

/**
 * @typedef {object} Violation
 * @property {string} kind
 * @property {string} detail
 * @property {string | null} conversation_id
 * @property {number | null} seq
 * @property {string | null} user
 * @property {number | null} user_seq
 * @property {string | null} device
 */

/** @typedef {{ok: boolean, checked: number, violations: Violation[], skipped: Record<string, string>, next: string | null}} Audit */

export {};
