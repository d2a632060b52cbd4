//! Numbers events and writes them, under the locks of their conversations and timelines. Start at [`Appender`].

mod amend;
mod append;
mod heads;
mod import;
mod new_event;
mod private;
mod senders;
mod stream_end;

pub use amend::{Amendment, clear_idempotency_keys, hide, pin_count, store_reaction, update_event};
pub use append::Appender;
pub use heads::{Heads, LockWaiting, raise_member_version, set_send_rules, try_lock_timelines};
pub use import::{ImportTarget, ImportedMessage};
pub use new_event::{Change, EventContent, MessageBody, MessageLinks, NewEvent, NewMessage};
pub use private::PrivateEvent;
pub use senders::{NOBODY, block_start, unpack_senders};
pub use stream_end::end_stream;
