//! The database on SQLite or MySQL: connections, transactions, migrations and failover. Start at [`Database`].
//!
//! A [`Database`], a [`Conn`] and a [`Txn`] each run sea-orm's queries, and raw statements made with [`sql!`].

mod checkpoint;
mod client_reads;
mod conn;
mod database;
mod dialect;
mod failover;
mod failure;
mod literal;
mod migrate;
mod mysql_url;
mod open_transaction;
mod pools;
#[cfg(test)]
mod recorder;
mod requirements;
mod sql;
mod state;
#[cfg(test)]
mod tests;
mod txn;
mod write_health;

pub use client_reads::for_client;
pub use conn::Conn;
pub use database::Database;
pub use dialect::{Dialect, millis};
pub use failover::{
    Interruption, LastLoss, Monitor, RecentCommits, inherit_commit_counters, last_loss, prune_commit_counters,
};
pub use literal::mysql_literal;
pub use migrate::{
    SchemaVersion, check_known, connect_unpooled, migrate, migrate_if_behind, migrate_to, open_existing,
};
#[cfg(test)]
pub use recorder::reads_of;
pub use requirements::{check_locks, check_settings};
pub(crate) use sql::sql;
pub use sql::{Sql, keep_existing, key_lists, select_among};
pub use state::StateKey;
pub use txn::Txn;
