//! What every module stands on: the database and its schema, Redis, the data folder, and small guards.
//!
//! It knows the two SQL dialects and nothing about chat.

mod breaker;
mod checkpoint;
mod chore;
mod client_reads;
mod data_dir;
mod database;
mod epoch;
mod failover;
mod failure;
mod fair_queue;
pub mod fault;
mod http;
mod migrate;
mod mirror;
mod mysql_url;
mod notes;
mod packed;
mod pools;
mod rate;
mod redis;
mod requirements;
mod sql;
mod sqlite_file;
#[cfg(test)]
pub mod testing;
mod txn;

pub use breaker::{Breaker, Gate};
pub use chore::{coarsely_after, every};
pub use client_reads::for_client;
pub use data_dir::DataDir;
pub use database::Database;
pub use epoch::Era;
pub use failover::{Interruption, LastLoss, Monitor};
pub use fair_queue::{FairQueue, Turn};
pub(crate) use fault::fault_point;
pub use http::{http_cause, http_client};
pub use migrate::{SchemaVersion, migrate, migrate_if_behind, migrate_to, open_existing};
pub use mirror::Mirror;
pub use notes::{Note, refuse_if_moved};
pub use packed::{pack, unpack};
pub use rate::RateLimit;
pub(crate) use redis::script;
pub use redis::{Redis, Subscription};
pub use requirements::{check_locks, check_settings};
pub(crate) use sql::sql;
pub use sql::{Conn, Dialect, Sql};
pub use sqlite_file::SqliteFile;
pub use txn::Txn;
