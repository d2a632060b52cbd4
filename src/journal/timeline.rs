//! Each user's timeline: the numbered list of the events that must be delivered to them.

mod entries;
mod page;
mod private;
mod retention;

pub use entries::{
    PRIVATE, Timelines, entry_times, positions_between, read_entries, read_timeline_heads, tail_end,
};
pub use page::{event_id_at, kept_range, last_user_seq, last_user_seqs, timeline_page};
pub use private::read_private;
pub use retention::{erase_timeline, shorten_timelines};
