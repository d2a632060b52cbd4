//! Startup checks that a MySQL server is durable and has working row locks. Other databases also speak MySQL's
//! protocol, so the locks are tested rather than assumed.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sqlx::{AssertSqlSafe, Connection, MySqlConnection};
use tokio::time::timeout;

use super::{database::Database, dialect::Dialect, failure::mysql_number, migrate::connect_unpooled};
use crate::model::random_token;

const PROBE_TIME_LIMIT: Duration = Duration::from_secs(20);

pub struct ServerSettings {
    read_only: i64,
    flush_log: i64,
    log_bin: i64,
    sync_binlog: i64,
}

impl ServerSettings {
    pub async fn read(connection: &mut MySqlConnection) -> Result<Self> {
        // MariaDB 12 reports `read_only` as a word, such as `OFF`.
        let settings = "SELECT CAST(CONCAT(@@read_only) NOT IN ('0', 'OFF') OR @@innodb_read_only AS SIGNED), \
                        CAST(@@innodb_flush_log_at_trx_commit AS SIGNED), CAST(@@log_bin AS SIGNED), \
                        CAST(@@sync_binlog AS SIGNED)";
        let (read_only, flush_log, log_bin, sync_binlog) =
            sqlx::query_as(settings).fetch_one(connection).await?;
        Ok(Self { read_only, flush_log, log_bin, sync_binlog })
    }

    pub fn check_writable(&self) -> Result<()> {
        ensure!(self.read_only == 0, "it is read-only, so it is not the primary");
        Ok(())
    }

    /// Names the setting, if any, under which a crash of the server loses commits.
    pub fn risk(&self) -> Option<String> {
        let (name, value) = match *self {
            // MariaDB's value 3 is safe too, since it flushes more often than 1 does.
            Self { flush_log, .. } if ![1, 3].contains(&flush_log) => {
                ("innodb_flush_log_at_trx_commit", flush_log)
            }
            // Crash recovery rolls back a commit that is missing from the binary log.
            Self { log_bin: 1, sync_binlog, .. } if sync_binlog != 1 => ("sync_binlog", sync_binlog),
            _ => return None,
        };
        Some(format!("MySQL's {name} is {value} and not 1, so a crash can lose acknowledged messages"))
    }
}

/// Checks that the server is writable and durable. Call it before migrating, so that a rejected server is not modified.
pub async fn check_settings(database: &Database, accept_commit_loss: bool) -> Result<()> {
    if database.dialect() == Dialect::Sqlite {
        return Ok(());
    }
    let mut connection = connect_unpooled(database).await?;
    let check = async {
        let settings = ServerSettings::read(&mut connection).await?;
        settings
            .check_writable()
            .map_err(|cause| anyhow::anyhow!("{cause}; point `database_url` at the primary"))?;
        match settings.risk().filter(|_| !accept_commit_loss) {
            Some(risk) => bail!("{risk}; set it to 1, or accept the risk with `database.accept_commit_loss`"),
            None => Ok(connection.close().await?),
        }
    };
    refusing(database, check).await
}

/// Checks that the tables use InnoDB and that row locks work. Call it after migrating, since it uses Tidings' tables.
pub async fn check_locks(database: &Database) -> Result<()> {
    if database.dialect() == Dialect::Sqlite {
        return Ok(());
    }
    let (mut holder, mut rival) = (connect_unpooled(database).await?, connect_unpooled(database).await?);
    let check = async {
        let engines = "SELECT CAST(table_name AS CHAR), CAST(engine AS CHAR) FROM information_schema.tables \
                       WHERE table_schema = DATABASE() AND engine <> 'InnoDB'";
        if let Some((table, engine)) =
            sqlx::query_as::<_, (String, String)>(engines).fetch_optional(&mut holder).await?
        {
            bail!(
                "its table {table} uses {engine}, and only InnoDB has the row locks and transactions that Tidings needs"
            );
        }
        // The token has only letters and digits, so it is safe to inline in the statements.
        let name = format!("probe {}", random_token(12));
        let insert = format!("INSERT INTO leases (name, owner, expires_at) VALUES ('{name}', '', 0)");
        run(&mut holder, &format!("SET SESSION autocommit = 1; {insert}")).await?;
        let outcome = probe_row_locks(&mut holder, &mut rival, &name).await;
        run(&mut holder, &format!("ROLLBACK; DELETE FROM leases WHERE name = '{name}'")).await?;
        let _ = tokio::join!(holder.close(), rival.close());
        outcome
    };
    refusing(database, check).await
}

/// Locks the row in each way that Tidings does, and checks that a second connection cannot lock it too.
async fn probe_row_locks(
    holder: &mut MySqlConnection,
    rival: &mut MySqlConnection,
    name: &str,
) -> Result<()> {
    let select = format!("SELECT name FROM leases WHERE name = '{name}'");
    for held in ["FOR UPDATE", "FOR UPDATE SKIP LOCKED"] {
        run(holder, "BEGIN").await?;
        let found =
            run(holder, &format!("{select} {held}")).await.with_context(|| format!("it refuses {held}"))?;
        ensure!(found == 1, "a row that was just written cannot be read {held}");
        for tried in ["FOR UPDATE NOWAIT", "FOR UPDATE SKIP LOCKED"] {
            run(rival, "BEGIN").await?;
            let taken = run(rival, &format!("{select} {tried}")).await;
            run(rival, "ROLLBACK").await?;
            let is_excluded = match taken {
                Err(error) if matches!(mysql_number(&error), Some(1205 | 3572)) => tried.ends_with("NOWAIT"),
                taken => taken.with_context(|| format!("it refuses {tried}"))? == 0,
            };
            ensure!(
                is_excluded,
                "its row locks do not lock: {tried} did not respect a row held {held}, so two replicas could give out \
                 one number; use MySQL or MariaDB, and send every connection to one primary"
            );
        }
        run(holder, "ROLLBACK").await?;
    }
    Ok(())
}

/// Returns how many rows it read.
async fn run(connection: &mut MySqlConnection, statements: &str) -> sqlx::Result<usize> {
    Ok(sqlx::raw_sql(AssertSqlSafe(statements.to_owned())).fetch_all(connection).await?.len())
}

async fn refusing(database: &Database, check: impl Future<Output = Result<()>>) -> Result<()> {
    let outcome = timeout(PROBE_TIME_LIMIT, check).await.context("it did not answer").flatten();
    outcome.with_context(|| format!("cannot use {}", database.location()))
}
