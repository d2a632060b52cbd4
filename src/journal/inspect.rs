//! Queries for operators. They return the positions and times of events, and never their content.

mod audit;
mod fate;
mod logged;
mod lookup;

pub use audit::{AuditCursor, Audited, audit_logs, audit_timelines};
pub use fate::{MemberSight, MessageFate, member_sights, removals_around};
pub use logged::{
    EventSummary, LoggedEvent, NextActive, committed_message, event_summaries, last_seq, logged_events,
    next_active,
};
pub use lookup::{FoundMessage, MessageFilter, find_messages};
