//! Group commit for sends, changes to messages, appends to streams and read marks. Start at [`Intake::submit`].
//!
//! ```text
//! Intake ─► WriteQueues ─► BatchWriter ─► BatchRunner ─► Committer ─► one transaction
//!                 ▲                            │
//!                 └── on the leader ◄── Forwarder
//! ```

mod admitted;
mod amendments;
mod batch;
mod forward;
mod group_commit;
mod intake;
mod leader;
mod links;
mod marks;
mod planner;
mod queues;
mod runner;
mod slow_mode;
mod streams;
mod write;

pub use amendments::RECALLED;
pub use batch::Committer;
pub use forward::Forwarder;
pub use group_commit::BatchWriter;
pub use intake::Intake;
pub use leader::Leadership;
pub use queues::{QueueKind, WriteQueues};
pub use runner::WriterServices;
pub use slow_mode::prune_slow_sends;
pub use write::{
    Action, Amend, BodyPatch, NOT_IN_TIME, Outcome, Post, SendReceipt, StreamStep, TextAppend,
    WRITE_TIME_LIMIT, Write, count_end,
};
