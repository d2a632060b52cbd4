//! Reads for an operator. They give out where and when events are, and never what the events say.

mod audit;
mod logged;
mod lookup;

pub use audit::{AuditMark, Audited, audit_logs, audit_timelines};
pub use logged::{LoggedEvent, NextActive, committed_message, logged_events, next_active};
pub use lookup::{FoundMessage, MessageFilter, find_messages};
