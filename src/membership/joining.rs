//! The two ways in which users join a conversation by themselves: through the directory, and with an invite.

mod directory;
mod entry;
mod invites;

pub use directory::{Directory, DirectoryQuery};
pub use entry::DirectoryEntry;
pub use invites::{Invite, InvitePreview, Invites, NewInvite, prune_invites};
