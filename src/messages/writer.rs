//! The path of a send from its queue to its commit: [`SendQueues`], then a [`BatchWriter`], then the [`Committer`].

mod batch;
mod group_commit;
mod links;
mod queues;

pub use batch::Committer;
pub use group_commit::BatchWriter;
pub use queues::{NOT_IN_TIME, QueueKind, QueuedSend, SEND_TIME_LIMIT, SendQueues, SendReceipt};
