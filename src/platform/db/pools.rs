//! Opens connections with the settings that durability and the time limits depend on.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures_util::TryFutureExt;
use sea_orm::{DatabaseConnection, SqlxMySqlConnector, SqlxSqliteConnector};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Executor, MySqlConnection, Row, SqliteConnection,
    mysql::{MySqlConnectOptions, MySqlPoolOptions},
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};
use tokio::time::timeout;

use super::{failover::Fence, failure::TIME_LIMIT};

/// How long a statement waits for another transaction's lock. MySQL allows no less.
const LOCK_WAIT: Duration = Duration::from_secs(1);
/// How long a connection may take to show that it is alive.
const PROBE: Duration = Duration::from_secs(1);
/// MySQL ends a write session that is silent for this long, so a frozen replica lets go of its locks.
/// With the statement that it left running, that is within ten seconds.
pub const SESSION_IDLE: Duration = Duration::from_secs(8);

/// SQLite cuts its log file back to this whenever it restarts the log.
pub const LOG_BYTES_KEPT: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum PoolPurpose {
    Reads,
    ClientReads,
    Writes,
}

pub async fn sqlite(file: &Path, purpose: PoolPurpose, connections: u32) -> Result<DatabaseConnection> {
    let options = SqliteConnectOptions::new()
        .filename(file)
        .synchronous(SqliteSynchronous::Full)
        .busy_timeout(LOCK_WAIT)
        .statement_cache_capacity(256)
        .row_buffer_size(1024)
        .disable_statement_logging();
    let options = match purpose {
        PoolPurpose::Reads | PoolPurpose::ClientReads => options.read_only(true),
        PoolPurpose::Writes => options
            .journal_mode(SqliteJournalMode::Wal)
            .pragma("cache_size", "-65536")
            // Without it, macOS leaves a commit in the drive's cache.
            .pragma("fullfsync", "ON")
            // Or recalled text would stay in the file's free space.
            .pragma("secure_delete", "ON")
            // Or a statement of many rows would write its undo log to a file, page by page.
            .pragma("temp_store", "MEMORY")
            // Busy pages are rewritten by every commit; a longer log copies each back less often.
            .pragma("wal_autocheckpoint", "8192")
            .pragma("journal_size_limit", LOG_BYTES_KEPT.to_string()),
    };
    let mut pool = SqlitePoolOptions::new();
    if purpose == PoolPurpose::ClientReads {
        pool = pool
            .after_connect(|connection, _| Box::pin(limit_time(connection)))
            .before_acquire(|connection, _| Box::pin(limit_time(connection).map_ok(|()| true)));
    }
    let pool = pool
        .max_connections(connections)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
        .connect_with(options)
        .await
        .with_context(|| format!("cannot open the database {}", file.display()))?;
    Ok(SqlxSqliteConnector::from_sqlx_sqlite_pool(pool))
}

/// SQLite has no time limit of its own, so a read that we have given up on would run on.
async fn limit_time(connection: &mut SqliteConnection) -> sqlx::Result<()> {
    const STEPS_PER_CHECK: i32 = 10_000;
    let deadline = Instant::now() + TIME_LIMIT;
    connection.lock_handle().await?.set_progress_handler(STEPS_PER_CHECK, move || Instant::now() < deadline);
    Ok(())
}

/// Connects on first use, and again whenever a connection is lost. Every connection leads to the verified server.
pub fn mysql(
    options: MySqlConnectOptions,
    purpose: PoolPurpose,
    connections: u32,
    fence: Arc<Fence>,
) -> DatabaseConnection {
    let mut session = format!(
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
         SET SESSION autocommit = 1, innodb_lock_wait_timeout = {0}, lock_wait_timeout = {0}, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'",
        LOCK_WAIT.as_secs()
    );
    let mut pool = MySqlPoolOptions::new();
    match purpose {
        // Or a read that we have given up on would run on, and the pool would not bound the load.
        // MySQL reads the first comment, and MariaDB the second.
        PoolPurpose::Reads | PoolPurpose::ClientReads => {
            let millis = TIME_LIMIT.as_millis();
            let seconds = TIME_LIMIT.as_secs();
            session += &format!(
                " /*!80000 , max_execution_time = {millis} */ /*M! , max_statement_time = {seconds} */"
            );
        }
        PoolPurpose::Writes => {
            // Between statements, in the middle of sending one, and in the middle of its answer.
            for silence in ["wait_timeout", "net_read_timeout", "net_write_timeout"] {
                session += &format!(", {silence} = {}", SESSION_IDLE.as_secs());
            }
            // The pool looks once in each period, so a connection can stay for twice this.
            pool = pool.idle_timeout(SESSION_IDLE * 2 / 5);
        }
    }
    let fence_for_new = fence.clone();
    let pool = pool
        .max_connections(connections)
        .test_before_acquire(false)
        .after_connect(move |connection, _| {
            let session = AssertSqlSafe(session.clone());
            let fence = fence_for_new.clone();
            Box::pin(async move {
                connection.execute(session).await?;
                check_server(connection, &fence).await
            })
        })
        .before_acquire(move |connection, state| {
            let is_admitted = fence.admits_connection_aged(state.age);
            Box::pin(async move {
                if is_admitted && state.idle_for >= PROBE {
                    probe(connection.ping()).await
                } else {
                    Ok(is_admitted)
                }
            })
        })
        .after_release(move |connection, _| Box::pin(probe(reset(connection, purpose))))
        .connect_lazy_with(options);
    SqlxMySqlConnector::from_sqlx_mysql_pool(pool)
}

/// A new connection may be the first to reach a new primary. It then has the monitor verify that one, and waits.
async fn check_server(connection: &mut MySqlConnection, fence: &Fence) -> sqlx::Result<()> {
    if !fence.is_monitored() {
        return Ok(());
    }
    for is_first_try in [true, false] {
        fence.pass().await.map_err(|error| sqlx::Error::Protocol(error.cause()))?;
        let Some(lock) = fence.lock() else { continue };
        let is_there = sqlx::query("SELECT 1 FROM DUAL WHERE IS_USED_LOCK(?) IS NOT NULL").bind(&*lock);
        // A former primary that had stalled may answer after the fence has opened on its successor.
        if is_there.fetch_optional(&mut *connection).await?.is_some() && fence.lock().as_ref() == Some(&lock)
        {
            return Ok(());
        }
        if is_first_try {
            fence.close_if_under(&lock);
        }
    }
    Err(sqlx::Error::Protocol("connections to `database_url` reach more than one server".to_owned()))
}

/// An error makes the pool drop the socket, which frees the slot of a connection to a hung server.
async fn probe(check: impl Future<Output = sqlx::Result<()>>) -> sqlx::Result<bool> {
    timeout(PROBE, check).await.map_err(|_| sqlx::Error::PoolTimedOut)?.map(|()| true)
}

/// A call that timed out can leave a transaction open, or its answer unread. The first would swallow the
/// next user's writes; the second would pass for the answer to their COMMIT. The echo rules that out.
async fn reset(connection: &mut MySqlConnection, purpose: PoolPurpose) -> sqlx::Result<()> {
    let nonce = i64::from(rand::random::<u32>());
    let rollback = if purpose == PoolPurpose::Writes { "ROLLBACK; " } else { "" };
    let rows = connection.fetch_all(AssertSqlSafe(format!("{rollback}SELECT {nonce}"))).await?;
    match rows.first().map(|row| row.try_get::<i64, _>(0)) {
        Some(Ok(echo)) if echo == nonce => Ok(()),
        _ => Err(sqlx::Error::Protocol("the connection is out of step".to_owned())),
    }
}
