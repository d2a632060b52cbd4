//! Each user's own view of their conversations: the list, unread counts, read marks, drafts and hidden messages. Start
//! at [`Inbox`] for reads, and [`ReadMarks`] and [`OwnChanges`] for writes.
//!
//! Unread counts are computed from the log on every request, so there is no per-member counter that could drift.

mod all_conversations;
mod list;
mod listing;
mod own_changes;
mod read_marks;
mod totals;
mod view;

pub use list::{ConversationView, Inbox};
pub use listing::{Listing, own_page};
pub use own_changes::{Hide, OwnChange, OwnChanges, SettingsUpdate};
pub use read_marks::{ReadMark, ReadMarks};
pub use totals::{UnreadTotals, unread_messages};
pub use view::{Me, View};
