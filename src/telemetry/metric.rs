//! Declares every metric. `docs/metrics.md` lists them under their Prometheus names, and a test keeps the two in step.
//!
//! Metrics are declared here rather than in the modules that use them, so that every counter can be started at 0 and
//! the catalogue can be read as a whole. No label value comes from a user, so the number of series is bounded.
//!
//! A message counts as fanned out when its job's row first becomes `done`, so no retry or replay counts it again.

use super::instruments::{Counter, Gauge, Histogram, Instrument, Label, Spec};

const DESTINATION: Label = (
    "destination",
    &[
        "push",
        "membership",
        "search",
        "webhook",
        "feed",
        "notify:apns",
        "notify:fcm",
        "notify:expo",
        "notify:web",
    ],
);
const PROVIDER: Label = ("provider", &["apns", "fcm", "expo", "web"]);
const NOTIFICATION_OUTCOME: Label = ("outcome", &["accepted", "suppressed", "retried", "failed"]);
const SEND_FAILURE: Label = ("reason", &["refused", "overloaded", "unavailable", "internal"]);
const DELIVERY_FAILURE: Label = ("reason", &["ack_overdue", "unreadable"]);
const RETRY_REASON: Label = ("reason", &["unavailable", "rejected"]);
const DEPENDENCY: Label = (
    "dependency",
    &["database", "redis", "rabbitmq", "opensearch", "files", "jwks", "apns", "fcm", "expo", "web"],
);
const LIMIT: Label = (
    "limit",
    &[
        "writes",
        "appends",
        "reads",
        "conversation_rows",
        "change_rows",
        "memory",
        "downloads",
        "addresses",
        "logins",
        "usernames",
        "registrations",
        "slow_mode",
        "reports",
        "contact_requests",
    ],
);
const BUDGET: Label = ("budget", &["connections", "memory"]);
const CHANGE: Label = ("kind", &["read_mark", "amendment"]);
const STREAM_END: Label = ("state", &["complete", "stopped", "interrupted"]);
const FORWARD_OUTCOME: Label = ("outcome", &["committed", "returned", "unanswered"]);
const PICTURE_OUTCOME: Label = ("outcome", &["decoded", "undecoded"]);
const SCOPE: Label = ("scope", &["shared", "local"]);
const CHECK_OUTCOME: Label = ("outcome", &["allowed", "replaced", "refused", "failed"]);
const EXPIRY_CAUSE: Label = ("cause", &["ttl", "age", "purge"]);
const MODERATION_ACTION: Label = ("action", &["report", "close_report", "ban", "unban", "remove_reaction"]);
const JOINED_BY: Label = ("by", &["directory", "invite"]);
const CONTACT_CHANGE: Label = ("change", &["requested", "accepted"]);
/// Its values are the names in the settings, so a series starts at the key's first use.
const API_KEY: Label = ("key", &[]);
// Only a counter's labels need their values listed, so that each series can start at 0. These are for a histogram.
const ROUTE: Label = ("route", &[]);
const METHOD: Label = ("method", &[]);
const STATUS: Label = ("status", &[]);

macro_rules! catalogue {
    ($($handle:ident: $kind:ident $name:literal $unit:literal [$($label:ident),*] $help:literal;)+) => {
        $(pub static $handle: $kind = $kind::new(Spec { name: $name, unit: $unit, labels: &[$($label),*], help: $help });)+
        pub(super) static ALL: &[&dyn Instrument] = &[$(&$handle),+];
    };
}

catalogue! {
    // A message's path, from send to ack
    ACCEPTED: Counter "tidings.messages.accepted" "" []
        "Sends that passed their checks; each ends as persisted, a duplicate or failed";
    PERSISTED: Counter "tidings.messages.persisted" "" []
        "New messages committed";
    DUPLICATES: Counter "tidings.messages.duplicates" "" []
        "Sends answered with an earlier message of the same client_id";
    SENDS_FAILED: Counter "tidings.messages.failed" "" [SEND_FAILURE]
        "Accepted sends that were answered with an error";
    PERSIST_TIME: Histogram "tidings.messages.persist_duration" "s" []
        "From accepting a new message to its commit";
    BROKER_CONFIRMED: Counter "tidings.messages.broker_confirmed" "" []
        "Messages whose push job RabbitMQ confirmed, or without it the in-process bus took";
    FANNED_OUT: Counter "tidings.messages.fanned_out" "" []
        "Messages whose push job is done, once however often it ran";
    RECORDED: Counter "tidings.deliveries.recorded" "" []
        "Events newly entered in a connected device's ledger";
    UNRECORDED: Counter "tidings.deliveries.unrecorded" "" []
        "Events first sent while the ledger was unavailable";
    DELIVERED: Counter "tidings.deliveries.delivered" "" []
        "Events sent to a device for the first time";
    PUSH_TIME: Histogram "tidings.deliveries.push_duration" "s" []
        "From the commit to the first sending, for a device that was connected, less any wait for its acks";
    WINDOW_TIME: Histogram "tidings.deliveries.window_duration" "s" []
        "From the commit to the first sending, for the events that waited behind a full window";
    RESENT: Counter "tidings.deliveries.resent" "" []
        "Events sent again, for want of an ack or on a new connection";
    ACKED: Counter "tidings.deliveries.acked" "" []
        "Events that a device acknowledged for the first time";
    ACK_TIME: Histogram "tidings.deliveries.ack_duration" "s" []
        "From sending a frame of events to the ack of its last";
    DELIVERIES_FAILED: Counter "tidings.deliveries.failed" "" [DELIVERY_FAILURE]
        "Events whose first sending was never acknowledged in time; and reads for a client that met damaged data";
    DEGRADED: Counter "tidings.deliveries.degraded" "" []
        "Events that the sweep found for a device while jobs could not reach it";
    CHANNEL_DELIVERED: Counter "tidings.deliveries.channel" "" []
        "Channels' events sent to a device, which have no ledger and no ack";
    CHANNEL_TIME: Histogram "tidings.deliveries.channel_duration" "s" []
        "From the commit of a channel's event to its sending to a connected device";

    // Integrity
    REGRESSIONS: Counter "tidings.journal.sequence_regressions" "" []
        "Times that a number in SQL was found below one that it had given out";
    UNIQUE_CONFLICTS: Counter "tidings.journal.unique_conflicts" "" []
        "Appends that a unique key refused";
    IDEMPOTENCY_CONFLICTS: Counter "tidings.messages.idempotency_conflicts" "" []
        "Sends that reused a client_id for another message";
    FENCED: Counter "tidings.outbox.fenced" "" []
        "Results that were ignored, since their lease had passed to another try";
    LOSSES: Counter "tidings.database.losses" "" []
        "Times that this process found that the database had lost commits";
    LOST_MESSAGES: Counter "tidings.database.lost_messages" "" []
        "Messages that this process acknowledged, and that the database then lost";
    RESUME_MISMATCHES: Counter "tidings.push.resume_mismatches" "" []
        "Users who resumed from an event that their timeline does not hold, each once in half an hour";
    AUDIT_LOSSES: Counter "tidings.audit.losses" "" []
        "Violations in logs and timelines that audits have found";

    // The outbox
    OUTBOX_PENDING: Gauge "tidings.outbox.pending" "" [DESTINATION]
        "Jobs that are neither done nor dead, on all replicas";
    OUTBOX_AGE: Gauge "tidings.outbox.oldest_age" "s" [DESTINATION]
        "The age of the oldest of those";
    OUTBOX_DEAD: Gauge "tidings.outbox.dead" "" [DESTINATION]
        "Dead jobs, on all replicas";
    COMPLETED: Counter "tidings.outbox.completed" "" [DESTINATION]
        "Jobs that their consumer finished; for membership, repairs made";
    RETRIES: Counter "tidings.outbox.retries" "" [DESTINATION, RETRY_REASON]
        "Jobs that were tried and put back; for membership, repairs that failed";
    DEATHS: Counter "tidings.outbox.deaths" "" [DESTINATION]
        "Jobs given up as dead";
    CLAIMS: Counter "tidings.outbox.claims" "" [DESTINATION]
        "Jobs claimed from the table rather than handed over in memory";
    TAKEOVERS: Counter "tidings.outbox.takeovers" "" [DESTINATION]
        "Jobs claimed because their lease had run out";
    OVERFLOWS: Counter "tidings.outbox.overflows" "" [DESTINATION]
        "Jobs left to wait in the table because the bus was full or unavailable";

    // Streamed messages
    STREAMS_OPEN: Gauge "tidings.streams.open" "" []
        "Streams that are open in the whole installation";
    APPENDS: Counter "tidings.streams.appends" "" []
        "Appends committed, without repeats";
    APPEND_TIME: Histogram "tidings.streams.append_duration" "s" []
        "From queueing an append to its commit";
    STREAMS_ENDED: Counter "tidings.streams.ended" "" [STREAM_END]
        "Streams that ended with their text; a recall or an expiry is not counted";
    PIECES_DROPPED: Counter "tidings.streams.signals_dropped" "" []
        "Appends that were stored but not signalled, because too many signals were waiting";

    // Consumers
    CONSUMER_READY: Gauge "tidings.consumer.ready" "" [DESTINATION]
        "Jobs waiting for this replica's worker";
    CONSUMER_UNACKED: Gauge "tidings.consumer.unacked" "" [DESTINATION]
        "Jobs that the worker has taken, and whose result is not yet in SQL";
    CONSUMER_AGE: Gauge "tidings.consumer.oldest_age" "s" [DESTINATION]
        "Since the job in the worker's hands reached this replica";
    HANDLING_TIME: Histogram "tidings.consumer.handling_duration" "s" [DESTINATION]
        "What one try of a job took";
    BREAKER_OPEN: Gauge "tidings.consumer.breaker_open" "" [DESTINATION]
        "1 while the worker turns jobs away, after a run of failures";
    BROKER_READY: Gauge "tidings.broker.ready" "" [DESTINATION]
        "Jobs in RabbitMQ that no consumer has";
    DEAD_LETTER_DEPTH: Gauge "tidings.broker.dead_letter_depth" "" []
        "Messages in RabbitMQ's dead-letter queue";
    CONFIRMS: Counter "tidings.broker.confirms" "" []
        "Jobs that RabbitMQ confirmed";
    DEAD_LETTERS: Counter "tidings.broker.dead_letters" "" []
        "Messages from RabbitMQ that were not jobs";
    INDEXED: Counter "tidings.search.indexed" "" []
        "Messages written to the search index, again after each change";

    // Ledgers and sessions
    LEDGER_ENTRIES: Gauge "tidings.ledger.entries" "" []
        "Events sent on this replica's connections that no stored cursor covers yet";
    LEDGER_AGE: Gauge "tidings.ledger.oldest_age" "s" []
        "Since the oldest unacknowledged one was sent";
    RECORD_FAILURES: Counter "tidings.ledger.record_failures" "" []
        "Writes to the ledgers that failed";
    ORPHANS_MENDED: Counter "tidings.ledger.orphans_mended" "" []
        "Ledger entries that were found half there, or out of place";
    CONNECTIONS: Gauge "tidings.push.connections" "" []
        "Sockets that have said hello";
    IS_DEGRADED: Gauge "tidings.push.degraded" "" []
        "1 while this replica's sessions depend on the sweep";
    TIMELINE_READS: Counter "tidings.push.timeline_reads" "" []
        "Reads of a timeline by a session";
    RELAYED: Counter "tidings.push.relayed" "" []
        "Hand-overs of events to another replica";
    REJOINS: Counter "tidings.push.rejoins" "" []
        "Times that this replica has published all its routes";

    // The cache of member lists
    CACHE_HITS: Counter "tidings.membership.cache_hits" "" []
        "Member lists that this process had at the current version";
    CACHE_MISSES: Counter "tidings.membership.cache_misses" "" []
        "Member lists read from SQL";
    CACHE_STALE: Counter "tidings.membership.cache_stale" "" []
        "Cached lists that a writer found out of date under its lock";
    CACHE_DROPS: Counter "tidings.membership.cache_drops" "" []
        "Cached lists dropped because a repair overtook them";
    SNAPSHOT_RACES: Counter "tidings.membership.snapshot_races" "" []
        "Lists that a change overtook while they were being read, and that were not cached";
    SHARED_HITS: Counter "tidings.membership.shared_hits" "" []
        "Member lists that Redis had at the current version";
    SHARED_MISSES: Counter "tidings.membership.shared_misses" "" []
        "Member lists that Redis lacked";
    FALLBACKS: Counter "tidings.membership.fallbacks" "" []
        "Member lists left to SQL because Redis was unavailable or slow";

    // The app's backend
    KEY_REQUESTS: Counter "tidings.api_keys.requests" "" [API_KEY]
        "Requests that came with an API key";
    IMPORTED: Counter "tidings.messages.imported" "" []
        "Old messages that an import has stored";
    EXPORTED: Counter "tidings.export.records" "" []
        "Records given to exports of the whole installation";
    ACTIONS: Counter "tidings.api_keys.actions" "" []
        "Entries written to the action log";
    CHECKS: Counter "tidings.before_write.checks" "" [CHECK_OUTCOME]
        "Writes that needed the before-write hook; failed ones got no usable answer, or met its open breaker";
    CHECK_TIME: Histogram "tidings.before_write.duration" "s" []
        "What calls of the before-write hook took";
    CHECK_BREAKER_OPEN: Gauge "tidings.before_write.breaker_open" "" []
        "1 while the before-write hook is not called for anyone, after a run of failures; absent without a hook";
    NOTIFICATIONS: Counter "tidings.notifications" "" [PROVIDER, NOTIFICATION_OUTCOME]
        "Push notifications of a message to a device, at each try; accepted means by the provider";
    NOTIFICATION_TIME: Histogram "tidings.notifications.request.duration" "s" [PROVIDER]
        "What requests to a push provider took";
    TOKENS_DISABLED: Counter "tidings.notifications.tokens_disabled" "" [PROVIDER]
        "Push tokens that were disabled because their provider no longer takes them";
    DELETED: Counter "tidings.retention.deleted" "" [EXPIRY_CAUSE]
        "Messages whose content retention or a purge has deleted";
    DELETION_AGE: Gauge "tidings.retention.oldest_age" "s" []
        "How long the oldest content that has expired or been purged has waited for its deletion";

    // Communities
    JOINS: Counter "tidings.joins" "" [JOINED_BY]
        "Successful requests to join a conversation or to accept an invite";
    CONTACTS: Counter "tidings.contacts" "" [CONTACT_CHANGE]
        "Contacts that were asked for, and that were accepted";
    COPIED: Counter "tidings.messages.copied" "" []
        "New messages that are a forwarded copy of another";
    MODERATION: Counter "tidings.moderation.actions" "" [MODERATION_ACTION]
        "New reports, and successful requests of moderators";
    PURGED: Counter "tidings.moderation.purged" "" []
        "Messages of banned users that a purge has recalled";
    PURGE_AGE: Gauge "tidings.moderation.purge_age" "s" []
        "How long ago the oldest unfinished purge of a banned user was asked for";

    // The server
    BATCH_SIZE: Histogram "tidings.writer.batch_size" "" []
        "Sends, read marks and changes to messages in each transaction that a writer committed";
    CHANGES: Counter "tidings.writer.changes" "" [CHANGE]
        "Read marks that moved, and edits, recalls, pins and reactions that were committed";
    FORWARDED: Counter "tidings.writer.forwarded" "" [FORWARD_OUTCOME]
        "Writes that were forwarded to the replica with the writer lease; all but committed ones are then tried here";
    HELD_BACK: Counter "tidings.writer.held_back" "" []
        "Batches that waited for delivery to catch up";
    HTTP_TIME: Histogram "tidings.http.request_duration" "s" [ROUTE, METHOD, STATUS]
        "What HTTP requests took";
    RATE_LIMITED: Counter "tidings.rate_limit.refusals" "" [LIMIT, SCOPE]
        "Requests refused by a rate limit; local when Redis was not sharing it";
    CLIENT_MEMORY: Gauge "tidings.clients.memory" "By" []
        "Memory that connections hold, as counted against limits.memory_bytes";
    EVICTIONS: Counter "tidings.clients.evictions" "" [BUDGET]
        "Connections that were closed because their user, their address or the replica was over a budget";
    DEPENDENCY_UP: Gauge "tidings.dependency.up" "" [DEPENDENCY]
        "1 if it can do the work that this replica needs of it; absent for one that it is not set up to use";
    DEPENDENCY_FAILURES: Counter "tidings.dependency.failures" "" [DEPENDENCY]
        "Calls and connections that failed, or that a breaker refused";
    RECONNECTS: Counter "tidings.database.reconnects" "" []
        "Times that this replica reached its database again, and found every commit there";
    PICTURES: Counter "tidings.files.pictures" "" [PICTURE_OUTCOME]
        "Uploaded pictures; the undecoded ones are plain files, with no thumbnail";
    LOCATIONS_REMOVED: Counter "tidings.files.locations_removed" "" []
        "Uploaded pictures from which metadata that could hold a location was removed";
    DISK_FREE: Gauge "tidings.disk.free" "By" []
        "Free space on the disk of the SQLite database";
    MEMORY: Gauge "process.resident_memory" "By" []
        "Resident memory of this process";
}
