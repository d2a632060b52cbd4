//! The infrastructure that other modules build on: the database, Redis, the data folder, rate limits and periodic
//! tasks. Start at [`Database`] and [`Redis`].
//!
//! This module knows the two SQL dialects, and has no chat logic.

mod breaker;
mod data_dir;
mod db;
mod disk;
mod fair_queue;
pub mod fault;
mod http;
mod pace;
mod packed;
mod periodic;
mod rate;
mod redis;
mod signature;
#[cfg(test)]
pub mod testing;

pub use breaker::{Breaker, Gate};
pub use data_dir::{DataDir, open_private};
pub(crate) use db::sql;
pub use db::{
    Conn, Database, Dialect, Interruption, LastLoss, Monitor, RecentCommits, SchemaVersion, Sql, StateKey,
    Txn, check_known, check_locks, check_settings, connect_unpooled, for_client, inherit_commit_counters,
    keep_existing, key_lists, last_loss, migrate, migrate_if_behind, migrate_to, millis, mysql_literal,
    open_existing, prune_commit_counters, select_among,
};
pub use disk::{check_free_space, free_space};
pub use fair_queue::{FairPermit, FairQueue};
pub(crate) use fault::fault_point;
pub use http::{build_client, http_cause, http_client, http_client_builder, read_body, retry_after};
pub use pace::paced;
pub use packed::{pack, unpack};
pub use periodic::{coarsely_after, every};
pub use rate::RateLimit;
pub(crate) use redis::script;
pub use redis::{Redis, Subscription};
pub use signature::RequestSigner;
