//! Takes messages in and reads them back. Start at [`Sender::send`].
//!
//! A receipt follows the commit, so it means that the message is stored and will be pushed. Repeating a
//! `client_id` gives the first message again. Nothing here knows who is online: `push` hears from the outbox.

mod amend;
mod draft;
mod erasure;
mod history;
mod send;
mod writer;

pub use amend::{Amender, Edit};
pub use draft::Draft;
pub use erasure::MessageEraser;
pub use history::{HistoryQuery, HistoryReader, Reaction};
pub use send::Sender;
pub use writer::{BatchWriter, Committer, QueueKind, SendQueues};
