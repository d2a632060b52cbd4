//! Deletes messages: those whose time to live has ended, those that are older than `retention.message_seconds`, and
//! those of a purged conversation. Start at [`Retention`].
//!
//! ```text
//! expired ─► announced ─► content deleted ─► files collected, SQLite's log truncated
//! ```
//!
//! A message is in no answer from the first step on, by the rule in `journal/expiry.rs`, so the other steps can take
//! their time. Each keeps its pending work in SQL, and runs in short transactions that any replica can repeat.

mod ageing;
mod announcer;
mod deleter;
mod task;

pub use ageing::Ageing;
pub use announcer::Announcer;
pub use deleter::Deleter;
pub use task::Retention;
