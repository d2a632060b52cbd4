//! Conversations, their members, and what each member may do. Start at [`Editor::edit`], which runs every change to an
//! existing conversation.
//!
//! A membership change appends an event, raises the conversation's `member_version` and writes a cache repair job, all
//! in one transaction. The cache of member lists is only an optimisation: writers check its version under the
//! conversation's lock ([`MemberCache::lock`]), and readers query SQL. So a stale cache never grants access.

mod access;
mod admins;
mod blocks;
mod budgets;
mod cache;
mod contacts;
mod conversations;
mod directory_index;
mod editor;
mod erasure;
mod joining;
mod lobby;
mod members;
mod queue;
mod rules;
mod user_visibility;

pub use access::{
    Access, JOIN_HEAD, ONE_CONVERSATION, access, checked_conversation, conversation_ids, conversation_key,
    conversation_tenants, direct_between, history_access,
};
pub use admins::AdminList;
pub use blocks::{Block, Blocks, blocks_by};
pub use budgets::{Charge, RowBudgets};
pub use cache::{
    CacheRepair, CacheWarmer, Involved, LocalCache, Locked, MemberCache, MemberStatus, RedisCache, Snapshot,
};
pub use contacts::{Contact, ContactQuery, Contacts};
pub use conversations::{
    ConversationCreator, ConversationUpdate, ConversationUpdater, Dissolver, MetadataFilter, MetadataUpgrade,
    NewConversation,
};
pub use editor::{Editing, Editor};
pub use erasure::{erase_membership_records, leave_next_conversation};
pub use joining::{
    Directory, DirectoryEntry, DirectoryQuery, Invite, InvitePreview, Invites, NewInvite, prune_invites,
};
pub use lobby::Lobby;
pub use members::{
    MemberItem, MemberKey, MemberUpdate, Members, NewMembers, kept_silences, lock_read_marks,
    mark_read_by_all, member_previews, members_among, members_since, muted_among, prune_silences,
    raise_delivered_seqs, store_read_marks, take_out_member, update_member_row,
};
pub use queue::ChangeQueue;
pub use rules::check_setting;
pub use user_visibility::{Party, UserVisibility};
