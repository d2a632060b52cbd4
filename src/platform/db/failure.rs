//! Classifies the database drivers' errors as [`StoreFailure`]s, and applies the time limit on database calls.

use std::{sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use sea_orm::{DbErr, RuntimeErr};
use sqlx::mysql::MySqlDatabaseError;

use crate::{
    model::{Error, StoreFailure},
    telemetry::metric,
};

/// The longest that a read, or a whole transaction with its retries, may take.
pub const TIME_LIMIT: Duration = Duration::from_secs(3);

impl From<DbErr> for Error {
    fn from(error: DbErr) -> Self {
        if let DbErr::TryIntoErr { source, .. } = &error
            && let Some(own) = source.downcast_ref::<Self>()
        {
            return own.clone();
        }
        from_driver(error)
    }
}

/// Wraps one of our errors so that it can pass through sea-orm. `TryIntoErr` is the only variant of `DbErr` that can
/// hold an arbitrary source.
pub fn through_sea_orm(error: Error) -> DbErr {
    DbErr::TryIntoErr { from: "a statement", into: "its result", source: Arc::new(error) }
}

fn from_driver(error: DbErr) -> Error {
    let failure = match &error {
        DbErr::Conn(_) | DbErr::ConnectionAcquire(_) => StoreFailure::Unavailable,
        DbErr::Exec(RuntimeErr::SqlxError(cause)) | DbErr::Query(RuntimeErr::SqlxError(cause)) => {
            classify(cause)
        }
        _ => StoreFailure::Fault,
    };
    metric::DEPENDENCY_FAILURES.add_to(
        ["database"],
        matches!(failure, StoreFailure::Unavailable | StoreFailure::Disk | StoreFailure::LockWait),
    );
    Error::store(failure, error)
}

/// Runs `call`, which must be safe to repeat, and retries at once if its connection was dead. After an outage the pool
/// can hold several dead connections, and each is discovered only by failing once. The caller should not see those
/// failures when the database is back.
pub async fn on_a_live_connection<T, F>(call: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, DbErr>>,
{
    let was_dead = |error: &DbErr| matches!(error, DbErr::Query(RuntimeErr::SqlxError(cause)) if matches!(**cause, sqlx::Error::Io(_)));
    let at_once = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(16);
    call.retry(at_once).when(was_dead).await.map_err(from_driver)
}

pub async fn with_timeout<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let late = |_| {
        metric::DEPENDENCY_FAILURES.add_to(["database"], 1);
        Err(Error::store(StoreFailure::Unavailable, format!("no answer from the database in {TIME_LIMIT:?}")))
    };
    tokio::time::timeout(TIME_LIMIT, work).await.unwrap_or_else(late)
}

pub fn mysql_number(error: &sqlx::Error) -> Option<u16> {
    Some(error.as_database_error()?.try_downcast_ref::<MySqlDatabaseError>()?.number())
}

pub fn is_missing_table(error: &sqlx::Error) -> bool {
    // SQLite has no specific error code for a missing table.
    let says_so = error.as_database_error().is_some_and(|cause| cause.message().starts_with("no such table"));
    says_so || mysql_number(error) == Some(1146)
}

fn classify(error: &sqlx::Error) -> StoreFailure {
    use sqlx::Error::{ColumnDecode, ColumnIndexOutOfBounds, ColumnNotFound, Decode, Encode};
    match error {
        sqlx::Error::Database(cause) if cause.is_unique_violation() => StoreFailure::Duplicate,
        sqlx::Error::Database(cause) => match (mysql_number(error), cause.code()) {
            (Some(number), state) => classify_mysql(number, state.as_deref().unwrap_or_default()),
            (None, code) => classify_sqlite(code.and_then(|code| code.parse().ok()).unwrap_or_default()),
        },
        ColumnDecode { .. } | ColumnIndexOutOfBounds { .. } | ColumnNotFound(_) | Decode(_) | Encode(_) => {
            StoreFailure::Fault
        }
        _ => StoreFailure::Unavailable,
    }
}

/// MySQL has hundreds of errors for an unhealthy server, so this lists our own faults and treats the rest as outages.
fn classify_mysql(number: u16, sql_state: &str) -> StoreFailure {
    match (number, sql_state.get(..2)) {
        (1205, _) => StoreFailure::LockWait,
        (1213, _) => StoreFailure::Deadlock,
        // A failed write to a file, a full disk, an error of the storage engine, or a full table.
        (3 | 1021 | 1026 | 1030 | 1114, _) => StoreFailure::Disk,
        // Too many connections or prepared statements, or privileges revoked. Their SQLSTATE says syntax error, but
        // they can clear without a change to the statement.
        (1044 | 1142 | 1143 | 1203 | 1226 | 1461, _) => StoreFailure::Unavailable,
        // A packet that is too large, a truncated, missing or malformed value, or a failed CHECK. These are data
        // errors, although their SQLSTATE does not say so.
        (1153 | 1265 | 1364 | 1366 | 3819, _) => StoreFailure::Fault,
        // The SQLSTATE classes for cardinality, data, constraints, syntax, and a signal from a trigger.
        (_, Some("21" | "22" | "23" | "42" | "45")) => StoreFailure::Fault,
        _ => StoreFailure::Unavailable,
    }
}

fn classify_sqlite(extended_code: i32) -> StoreFailure {
    match extended_code & 0xFF {
        // BUSY, LOCKED
        5 | 6 => StoreFailure::LockWait,
        // IOERR, FULL
        10 | 13 => StoreFailure::Disk,
        // NOMEM, READONLY, INTERRUPT, CANTOPEN, PROTOCOL
        7..=9 | 14 | 15 => StoreFailure::Unavailable,
        _ => StoreFailure::Fault,
    }
}
