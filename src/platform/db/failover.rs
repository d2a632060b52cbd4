//! Detects that the database has lost commits, as it can in a failover, before anything is read from it. Start at
//! [`Monitor`].
//!
//! Each write transaction increments a counter in the database, and each replica remembers the counters' values. The
//! replica's monitor compares the two on its own connection, several times a second and after every disconnection.
//! Until the monitor has verified the database, the [`Fence`] blocks every read and write.
//!
//! Counters detect a promoted standby, a restored disk snapshot and a crash that lost its last writes in the same way.
//! MySQL's own identifiers would not: a disk snapshot keeps `server_uuid`, and GTIDs need a binary log and differ
//! between servers.
//!
//! A named lock ties the connection pools to the verified server. The monitor holds the lock, and a new connection is
//! used only if it can see it. No copy or restart of the server has that lock. With a second named lock, each replica
//! tells the others that it has found no loss on that server.

mod counters;
mod fence;
mod loss;
mod monitor;
mod observer;
mod pruning;

pub use counters::{CommitCounters, CounterUse, RecentCommits};
pub use fence::Fence;
pub use loss::{LastLoss, last_loss};
pub use monitor::{Interruption, Monitor};
pub use pruning::{inherit_commit_counters, prune_commit_counters};
