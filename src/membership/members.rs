//! Who is in a conversation: joining, leaving, roles and silences.

mod change;
mod delivered;
mod join;
mod read;
mod read_marks;
mod silences;

pub use change::{MemberUpdate, Members, NewMembers, take_out_member, update_member_row};
pub use delivered::raise_delivered_seqs;
pub use join::{Joining, MemberLimit, check_room, join};
pub use read::{MemberItem, member_previews, members_among, members_since, muted_among};
pub use read_marks::{MemberKey, lock_read_marks, mark_read_by_all, store_read_marks};
pub use silences::{kept_silences, prune_silences};
