//! Conversations, who is in them, and what each may do.
//!
//! Every change is an event, raises the conversation's `member_version` and writes a repair job, all in one
//! transaction. The cache of member lists only saves work: writers compare its version under the
//! conversation's lock ([`MemberCache::lock`]), and readers ask SQL. A stale cache grants nothing.

mod access;
mod blocks;
mod budgets;
mod cache;
mod conversations;
mod editor;
mod erasure;
mod lobby;
mod members;
mod queue;
mod rules;
mod user_visibility;

pub use access::{Access, JOIN_HEAD, ONE_CONVERSATION, access, conversation_ids, conversation_key};
pub use blocks::{Block, Blocks, blocked_by};
pub use budgets::{Charge, RowBudgets};
pub use cache::{CacheRepair, CacheWarmer, Involved, LocalCache, Locked, MemberCache, RedisCache, Snapshot};
pub use conversations::{
    ConversationCreator, ConversationUpdate, ConversationUpdater, Dissolver, NewConversation,
};
pub use editor::{Editing, Editor};
pub use erasure::{erase_membership_records, leave_next_conversation};
pub use lobby::Lobby;
pub use members::{
    MemberItem, MemberUpdate, Members, NewMembers, kept_silences, member_previews, members_among,
    members_since, muted_among, note_delivered, prune_silences, update_member_row,
};
pub use queue::ChangeQueue;
pub use rules::check_setting;
pub use user_visibility::{Party, UserVisibility};
