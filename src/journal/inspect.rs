//! Queries for operators. They return the positions and times of events, and never their content.

mod audit;
mod logged;
mod lookup;

pub use audit::{AuditCursor, Audited, audit_logs, audit_timelines};
pub use logged::{LoggedEvent, NextActive, committed_message, logged_events, next_active};
pub use lookup::{FoundMessage, MessageFilter, find_messages};
