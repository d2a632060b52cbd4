//! Conversations as each user has them: the list, unread counts, read marks, drafts and hidden messages.
//!
//! No member has a counter that could drift. Unread counts are worked out from the log whenever they are asked for.

mod list;
mod own_changes;
mod view;

pub use list::{ConversationView, Inbox};
pub use own_changes::{Hide, OwnChange, OwnChanges, ReadMark, SettingsUpdate};
pub use view::{Listing, Me, UnreadTotals, View, view_page};
