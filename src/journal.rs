//! The log of each conversation and the timeline of each user. Start at [`Appender::append`].
//!
//! This is the only code that numbers events, and the only code that decides who may see one. An event, its timeline
//! entries and its outbox jobs are written in one transaction. Callers supply the recipients: this module does not know
//! the rules of membership, or who is online.

mod deletion;
mod expiry;
mod forwards;
mod imports;
mod inspect;
mod read;
mod recipients;
mod rows;
mod streams;
mod timeline;
mod visibility;
mod write;

pub use deletion::{
    DeletableMessage, PurgedMessages, ReactionScan, ReactionScans, blank_conversation_events,
    deletable_messages, delete_content, delete_reactions, expire_each, expire_through, last_event_before,
    last_events_of, purge_messages,
};
pub use expiry::{AGES_FROM, JOIN_EXPIRY, expired_among, is_expired};
pub use forwards::{forget_copies, forwarded_copies};
pub use imports::{ImportState, StoredFacts, imported_seq, imported_seqs, stored_facts};
pub use inspect::{
    AuditCursor, Audited, EventSummary, FoundMessage, LoggedEvent, MemberSight, MessageFate, MessageFilter,
    NextActive, audit_logs, audit_timelines, committed_message, event_summaries, find_messages, last_seq,
    logged_events, member_sights, next_active, removals_around,
};
pub use read::{
    AuthoredWalk, ChannelEvent, ChannelVisibility, EarlierSend, LogTail, MessageNames, MessageSet,
    OwnReaction, PageFilter, SearchableMessage, SeenMessages, SendKey, SeqRange, StreamPositions, Unread,
    UnreadRange, addressed_events, channel_log, channel_visibility, earlier_sends, event_count, event_page,
    events_at, has_reacted, history_at, last_seqs, last_visible, message_names, message_page,
    message_records, messages_at, named_in_history, not_yet_erased, noticed_messages, open_threads,
    reactions_by, reactions_to, readers_among, readers_of, record_id_before, searchable_messages,
    searchable_messages_after, sent_by, seq_of_client_id, stored_messages, stream_positions, unread,
    visible_message,
};
pub use recipients::{OverdueEvents, overdue_conversations, overdue_events, prune_recipients, recipients_of};
pub use streams::{
    OpenStream, StreamCutoffs, open_stream_count, open_stream_counts, overdue_streams, store_streams,
    text_before,
};
pub use timeline::{
    Timelines, erase_timeline, event_id_at, kept_range, last_user_seq, last_user_seqs, shorten_timelines,
    timeline_page,
};
pub use visibility::{IS_LIVE, MEMBER_SEES, floor, live_members};
pub use write::{
    Amendment, Appender, Change, EventContent, Heads, ImportTarget, ImportedMessage, LockWaiting,
    MessageBody, MessageLinks, NewEvent, NewMessage, PrivateEvent, clear_idempotency_keys, end_stream, hide,
    pin_count, raise_member_version, set_send_rules, store_reaction, try_lock_timelines,
};
