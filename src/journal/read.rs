//! Queries on conversation logs. Every function that returns events for a user applies the visibility rule in the
//! statement that reads them.

mod audience;
mod authored;
mod channels;
mod documents;
mod earlier;
mod history;
mod log;
mod named;
mod pages;
mod range;
mod records;
mod seen;
mod threads;
mod unread;

pub use audience::{
    MessageNames, addressed_events, events_at, message_names, noticed_messages, readers_among, readers_of,
};
pub use authored::{
    AuthoredWalk, OwnReaction, has_reacted, not_yet_erased, reactions_by, sent_by, stored_messages,
};
pub use channels::{
    ChannelEvent, ChannelVisibility, StreamPositions, channel_log, channel_visibility, last_seqs,
    stream_positions,
};
pub use documents::{SearchableMessage, event_count, searchable_messages, searchable_messages_after};
pub use earlier::{EarlierSend, SendKey, earlier_sends};
pub use history::{history_at, messages_at, reactions_to, seq_of_client_id, visible_message};
pub use log::event_page;
pub use named::named_in_history;
pub use pages::{MessageSet, PageFilter, last_visible, message_page};
pub use range::SeqRange;
pub use records::{message_records, record_id_before};
pub use seen::SeenMessages;
pub use threads::open_threads;
pub use unread::{LogTail, Unread, UnreadRange, unread};
