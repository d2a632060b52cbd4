//! Sending, streaming, changing and reading messages. Start at [`Sender::send`].
//!
//! A send is answered only after its commit, so success means that the message is stored and will be pushed. A retry
//! with the same `client_id` returns the original message. This module does not know who is online: `push` learns of
//! new messages through the outbox.

mod amend;
mod copy;
mod draft;
mod erasure;
mod history;
mod import;
mod pieces;
mod screening;
mod send;
mod stream_timeouts;
mod streams;
mod writer;

pub use amend::{Amender, Edit};
pub use copy::MessageCopier;
pub use draft::Draft;
pub use erasure::MessageEraser;
pub use history::{HistoryQuery, HistoryReader, Reaction};
pub use import::{
    ConversationStatus, HistoryImporter, ImportBatch, ImportLookup, ImportQuery, ImportTally, MessageStatus,
    look_up_import,
};
pub use pieces::{PieceQueue, PieceQueues, Pieces};
pub use screening::Screening;
pub use send::Sender;
pub use stream_timeouts::StreamTimeouts;
pub use streams::{Append, Streamer};
pub use writer::{
    Action, BatchWriter, Committer, Forwarder, Intake, Leadership, Outcome, QueueKind, WriteQueues,
    WriterServices, prune_slow_sends,
};
