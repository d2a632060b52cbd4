//! The changes to a log by which messages expire or are purged, and their content is deleted. `retention` and
//! `moderation` decide when to make them.
//!
//! No row of a log is ever removed, so sequences keep no gap and timelines still point at something.

mod announce;
mod content;
mod purge;
mod reactions;
mod threads;

pub use announce::{expire_each, expire_through, last_event_before};
pub use content::{DeletableMessage, blank_conversation_events, deletable_messages, delete_content};
pub use purge::{PurgedMessages, last_events_of, purge_messages};
pub use reactions::{ReactionScan, ReactionScans, delete_reactions};
