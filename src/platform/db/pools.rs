//! Opens connection pools with the settings that durability and the time limits depend on.
//!
//! Every MySQL connection is checked when it returns to its pool, because a call that timed out can leave a transaction
//! open, which would silently swallow the next writes. The check costs a round trip, but runs after the caller has its
//! result.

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

/// How long a statement waits for another transaction's lock. One second is MySQL's minimum.
const LOCK_WAIT: Duration = Duration::from_secs(1);
/// The timeout of a connection's health check, and the idle time after which a connection is pinged before use.
const PROBE: Duration = Duration::from_secs(1);
/// MySQL closes a write session that is idle for this long, which releases the locks of a frozen replica. Including a
/// statement that the replica left running, the locks are released within ten seconds.
pub const SESSION_IDLE: Duration = Duration::from_secs(8);

/// SQLite truncates its write-ahead log to this size whenever it restarts the log.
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
            // Without `fullfsync`, macOS leaves a commit in the drive's cache.
            .pragma("fullfsync", "ON")
            // Without `secure_delete`, recalled text would stay in the file's free space.
            .pragma("secure_delete", "ON")
            // Otherwise a statement that changes many rows would write its undo log to a file, page by page.
            .pragma("temp_store", "MEMORY")
            // Every commit rewrites the same hot pages. A longer log copies them back to the database less often.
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

/// Interrupts the connection's statements after [`TIME_LIMIT`]. SQLite has no statement timeout, so a read that the
/// caller has given up on would otherwise keep running.
async fn limit_time(connection: &mut SqliteConnection) -> sqlx::Result<()> {
    const STEPS_PER_CHECK: i32 = 10_000;
    let deadline = Instant::now() + TIME_LIMIT;
    connection.lock_handle().await?.set_progress_handler(STEPS_PER_CHECK, move || Instant::now() < deadline);
    Ok(())
}

/// Creates a pool that connects on first use, and again whenever a connection is lost. The pool hands out only
/// connections to the server that the monitor has verified.
pub fn mysql(
    options: MySqlConnectOptions,
    purpose: PoolPurpose,
    connections: u32,
    fence: Arc<Fence>,
) -> DatabaseConnection {
    // An open stream's text is read with GROUP_CONCAT, which by default cuts its result off at 1 KiB.
    let mut session = format!(
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
         SET SESSION autocommit = 1, innodb_lock_wait_timeout = {0}, lock_wait_timeout = {0}, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', \
         group_concat_max_len = 16777215",
        LOCK_WAIT.as_secs()
    );
    let mut pool = MySqlPoolOptions::new();
    match purpose {
        // Without a timeout on the server, an abandoned read would keep running, and the pool would not bound the load.
        // MySQL executes the first SQL comment, and MariaDB the second.
        PoolPurpose::Reads | PoolPurpose::ClientReads => {
            let millis = TIME_LIMIT.as_millis();
            let seconds = TIME_LIMIT.as_secs();
            session += &format!(
                " /*!80000 , max_execution_time = {millis} */ /*M! , max_statement_time = {seconds} */"
            );
        }
        PoolPurpose::Writes => {
            // These cover a client that stalls between statements, while sending one, and while reading its result.
            for silence in ["wait_timeout", "net_read_timeout", "net_write_timeout"] {
                session += &format!(", {silence} = {}", SESSION_IDLE.as_secs());
            }
            // The pool checks for idle connections once per timeout, so a connection can stay idle for twice as long.
            // That must still be less than `SESSION_IDLE`.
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

/// Checks that a new connection has reached the verified server. It may be the first to reach a new primary, in which
/// case this closes the fence and waits for the monitor to verify again.
async fn check_server(connection: &mut MySqlConnection, fence: &Fence) -> sqlx::Result<()> {
    if !fence.is_monitored() {
        return Ok(());
    }
    for is_first_try in [true, false] {
        fence.pass().await.map_err(|error| sqlx::Error::Protocol(error.cause()))?;
        let Some(lock) = fence.lock() else { continue };
        let is_there = sqlx::query("SELECT 1 FROM DUAL WHERE IS_USED_LOCK(?) IS NOT NULL").bind(&*lock);
        // Read the fence's lock again, since a stalled former primary may answer after the fence has opened on its
        // successor.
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

/// Runs a health check with a timeout. An error makes the pool drop the socket, which frees the slot of a connection to
/// a hung server.
async fn probe(check: impl Future<Output = sqlx::Result<()>>) -> sqlx::Result<bool> {
    timeout(PROBE, check).await.map_err(|_| sqlx::Error::PoolTimedOut)?.map(|()| true)
}

/// Cleans up a connection that returns to the pool. A call that timed out can leave a transaction open, which would
/// swallow the next caller's writes, so write connections roll back. It can also leave a response unread, which would
/// be mistaken for the response to the next COMMIT. Echoing a nonce rules that out.
async fn reset(connection: &mut MySqlConnection, purpose: PoolPurpose) -> sqlx::Result<()> {
    let nonce = i64::from(rand::random::<u32>());
    let rollback = if purpose == PoolPurpose::Writes { "ROLLBACK; " } else { "" };
    let rows = connection.fetch_all(AssertSqlSafe(format!("{rollback}SELECT {nonce}"))).await?;
    match rows.first().map(|row| row.try_get::<i64, _>(0)) {
        Some(Ok(echo)) if echo == nonce => Ok(()),
        _ => Err(sqlx::Error::Protocol("the connection is out of step".to_owned())),
    }
}
