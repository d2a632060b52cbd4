//! Finds out whether the database still holds every commit, before anything is read from it. Start at [`Monitor`].
//!
//! Each transaction raises a counter in the database, and each replica remembers the counters. Its monitor compares
//! the two on a connection of its own, several times a second and after every break. While the answer is not known,
//! the fence holds back every read and write.
//!
//! Nothing here depends on a server's identity or its binary log, so it sees a promoted copy, a disk snapshot and a
//! crash that lost its last writes in the same way.

mod counters;
mod fence;
mod loss;
mod monitor;
mod observer;
mod pruning;

pub use counters::{CommitCounters, CounterUse};
pub use fence::Fence;
pub use loss::{LastLoss, last_loss};
pub use monitor::{Interruption, Monitor};
pub use pruning::{inherit_commit_counters, prune_commit_counters};
