//! Each user's own view of their conversations: the list, unread counts, read marks, drafts and hidden messages. Start
//! at [`Inbox`] for reads and [`OwnChanges`] for writes.
//!
//! Unread counts are computed from the log on every request, so there is no per-member counter that could drift.

mod list;
mod own_changes;
mod view;

pub use list::{ConversationView, Inbox};
pub use own_changes::{Hide, OwnChange, OwnChanges, ReadMark, SettingsUpdate};
pub use view::{Listing, Me, UnreadTotals, View, view_page};
