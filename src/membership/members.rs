//! Who is in a conversation: joining, leaving, roles and silences.

mod change;
mod delivered;
mod in_and_out;
mod join;
mod read;
mod read_marks;
mod silences;

pub use change::{MemberUpdate, Members, NewMembers, update_member_row};
pub use delivered::raise_delivered_seqs;
pub use in_and_out::{take_in_members, take_out_member};
pub use join::{Joining, MemberLimit, check_room, join};
pub use read::{MemberItem, member_previews, members_among, members_since, muted_among};
pub use read_marks::{MemberKey, lock_read_marks, mark_read_by_all, store_read_marks};
pub use silences::{kept_silences, prune_silences};
