//! Bounds the size of SQLite's write-ahead log. SQLite restarts the log only when no reader is using it, which may
//! never happen under steady reads and writes.

use std::time::Duration;

use sea_orm::FromQueryResult;
use tokio_util::sync::CancellationToken;

use super::{
    conn::{Conn, ReadPools, Target},
    database::Database,
    dialect::Dialect,
    pools::LOG_BYTES_KEPT,
    sql::sql,
};
use crate::{
    model::{Error, Result},
    platform::periodic::every,
};

const PAUSE: Duration = Duration::from_secs(1);
/// A read that keeps the log from advancing for this long is taken to last, as a backup does.
const LONG_READ: Duration = Duration::from_millis(500);
const HELD_BY_A_READ: Error = Error::Unavailable("a long read kept SQLite from restarting its log");
/// The pause after a failed checkpoint.
const LONG_READ_PAUSE: Duration = Duration::from_secs(30);

#[derive(FromQueryResult)]
struct Checkpoint {
    busy: bool,
    /// The frames in the log, and how many of them are in the database's file.
    log: i64,
    checkpointed: i64,
}

impl Database {
    /// Truncates the write-ahead log whenever it has grown too large, until `stop`. Call it only on SQLite.
    pub async fn run_checkpoints(&self, stop: &CancellationToken) {
        every(PAUSE, "checkpoint", stop, || async {
            let outcome = self.restart_log_beyond(2 * LOG_BYTES_KEPT).await;
            if outcome.is_err() {
                stop.run_until_cancelled(tokio::time::sleep(LONG_READ_PAUSE)).await;
            }
            outcome
        })
        .await;
    }

    /// Truncates SQLite's write-ahead log, so that no old version of any row remains in its files.
    pub async fn drop_old_versions(&self) -> Result<()> {
        if self.dialect() == Dialect::Sqlite { self.restart_log_beyond(0).await } else { Ok(()) }
    }

    /// Checkpoints and truncates the log if it is larger than `bytes`. This blocks writers while it waits for the reads
    /// in progress.
    async fn restart_log_beyond(&self, bytes: u64) -> Result<()> {
        if self.log_bytes() <= bytes {
            return Ok(());
        }
        // A passive checkpoint waits for no read, so it finds a long one without holding up sends.
        let before = self.checkpoint("PASSIVE").await?;
        if before.checkpointed < before.log {
            tokio::time::sleep(LONG_READ).await;
            let after = self.checkpoint("PASSIVE").await?;
            if after.checkpointed == before.checkpointed && after.checkpointed < after.log {
                return Err(HELD_BY_A_READ);
            }
        }
        if self.checkpoint("TRUNCATE").await?.busy { Err(HELD_BY_A_READ) } else { Ok(()) }
    }

    /// Copies SQLite's log into the database now, while it is short. A bulk write dirties so many different pages that
    /// the automatic checkpoint, of a full log, would hold up sends for tens of milliseconds.
    pub async fn checkpoint_early(&self) {
        if self.dialect() == Dialect::Sqlite {
            // After a failure, the automatic checkpoint does the work.
            let _ = self.checkpoint("PASSIVE").await;
        }
    }

    async fn checkpoint(&self, mode: &str) -> Result<Checkpoint> {
        let (own, for_clients, fence) = (self.writes.clone(), self.writes.clone(), self.fence.clone());
        let writer = Conn::new(Dialect::Sqlite, Target::Pools(ReadPools { own, for_clients, fence }.into()));
        writer.row(sql!("PRAGMA wal_checkpoint({mode})")).await?.ok_or(HELD_BY_A_READ)
    }

    fn log_bytes(&self) -> u64 {
        let file = self
            .writes
            .get_sqlite_connection_pool()
            .connect_options()
            .get_filename()
            .with_extension("db-wal");
        file.metadata().map_or(0, |log| log.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Settings, platform::db::migrate::migrate};

    #[tokio::test]
    async fn only_a_long_log_is_restarted() {
        let folder = tempfile::TempDir::new().unwrap();
        let settings = Settings { data_dir: folder.path().to_owned(), ..Settings::default() };
        let database = Database::open(&settings).await.unwrap();
        migrate(&database).await.unwrap();
        let bytes = database.log_bytes();
        database.restart_log_beyond(bytes).await.unwrap();
        assert!(bytes > 0 && database.log_bytes() == bytes);
        database.restart_log_beyond(bytes - 1).await.unwrap();
        assert_eq!(database.log_bytes(), 0);
    }
}
