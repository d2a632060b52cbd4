//! Brings the schema up to date from `migrations/`, safely when replicas start together or die half way.
//!
//! On SQLite a migration is one transaction. MySQL commits each DDL statement on its own, so there a named
//! lock admits one replica at a time, and progress is recorded after every statement.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sqlx::{ConnectOptions, Connection, MySqlConnection, SqlitePool};

use super::{Database, Dialect, failure::mysql_number};

struct Migration {
    sqlite: &'static str,
    mysql: &'static str,
}

/// Version N is entry N - 1. A released entry is never edited.
const MIGRATIONS: &[Migration] = &[Migration {
    sqlite: include_str!("../../migrations/sqlite/0001_initial.sql"),
    mysql: include_str!("../../migrations/mysql/0001_initial.sql"),
}];

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const LOCK_WAIT_SECONDS: i64 = 600;

/// Returns the schema's version.
pub async fn migrate(database: &Database) -> Result<usize> {
    match database.dialect() {
        Dialect::Sqlite => migrate_sqlite(database.writes.get_sqlite_connection_pool()).await,
        Dialect::MySql => {
            let mut connection = connect_alone(database).await?;
            let outcome = migrate_mysql(&mut connection).await;
            // Ending the session is what releases the lock.
            let _ = connection.close().await;
            outcome
        }
    }
    .with_context(|| format!("cannot prepare {}", database.location()))?;
    Ok(MIGRATIONS.len())
}

/// A connection to MySQL outside the pools, and so without their time limits. A failure says what to do about it.
pub(super) async fn connect_alone(database: &Database) -> Result<MySqlConnection> {
    let options = database.writes.get_mysql_connection_pool().connect_options();
    let connected = tokio::time::timeout(CONNECT_LIMIT, options.connect()).await;
    let reach = "check that it is running, and the host and port in its URL (`database_url`)";
    let (cause, advice) = match connected {
        Ok(Ok(connection)) => return Ok(connection),
        Err(_) => ("it did not answer".to_owned(), reach),
        Ok(Err(error)) => (
            error
                .as_database_error()
                .map_or_else(|| error.to_string(), |refusal| refusal.message().to_owned()),
            match mysql_number(&error) {
                Some(1045 | 1698) => {
                    "check the user and the password in its URL (`database_url`), which are percent-encoded"
                }
                Some(1044 | 1049) => {
                    "create that database, and GRANT ALL on it to the user in its URL (`database_url`)"
                }
                _ => reach,
            },
        ),
    };
    bail!("cannot connect to {}: {cause}; {advice}", database.location())
}

/// Refuses a MySQL database that Tidings has never used.
pub async fn check_existing(database: &Database) -> Result<()> {
    let mut connection = connect_alone(database).await?;
    let (_, is_ours) = mysql_tables(&mut connection).await?;
    connection.close().await?;
    ensure!(
        is_ours,
        "there is no data in {}; restore it first, or check `database_url`",
        database.location()
    );
    Ok(())
}

pub(super) fn check_known(version: i64) -> Result<()> {
    ensure!(
        version <= MIGRATIONS.len() as i64,
        "its schema is version {version}, newer than this build of tidings, which knows versions up to {}; \
         run a newer build, or restore a backup from before the upgrade",
        MIGRATIONS.len()
    );
    Ok(())
}

/// The migrations past `finished`, with their versions. `begun` is the highest that anyone has started.
fn due(finished: i64, begun: i64) -> Result<impl Iterator<Item = (i64, &'static Migration)>> {
    check_known(begun)?;
    Ok((1..).zip(MIGRATIONS).filter(move |(version, _)| *version > finished))
}

async fn migrate_sqlite(pool: &SqlitePool) -> Result<()> {
    let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
    sqlx::raw_sql(
        "CREATE TABLE IF NOT EXISTS tidings_migrations \
         (version INTEGER PRIMARY KEY, steps INTEGER NOT NULL, finished INTEGER NOT NULL) STRICT",
    )
    .execute(&mut *transaction)
    .await?;
    let latest = "SELECT COALESCE(MAX(version), 0) FROM tidings_migrations";
    let finished = sqlx::query_scalar(latest).fetch_one(&mut *transaction).await?;
    for (version, migration) in due(finished, finished)? {
        sqlx::raw_sql(migration.sqlite)
            .execute(&mut *transaction)
            .await
            .context(format!("migration {version}"))?;
        let record = sqlx::query("INSERT INTO tidings_migrations VALUES (?, 1, 1)").bind(version);
        record.execute(&mut *transaction).await?;
        tracing::info!(version, "migrated");
    }
    Ok(transaction.commit().await?)
}

async fn migrate_mysql(connection: &mut MySqlConnection) -> Result<()> {
    // The lock and the DDL share a session: a dead replica's last statement runs on, and keeps the lock.
    // The timeout ends the session of a frozen one.
    sqlx::raw_sql("SET SESSION autocommit = 1, wait_timeout = 10").execute(&mut *connection).await?;
    let database: String = sqlx::query_scalar("SELECT DATABASE()").fetch_one(&mut *connection).await?;
    let name: String = format!("tidings:{database}").chars().take(64).collect();
    let lock = sqlx::query_scalar("SELECT GET_LOCK(?, ?)").bind(name).bind(LOCK_WAIT_SECONDS);
    let locked: Option<i64> = lock.fetch_one(&mut *connection).await?;
    ensure!(locked == Some(1), "another replica has been migrating for {LOCK_WAIT_SECONDS} s");

    let flush = "SELECT CAST(@@innodb_flush_log_at_trx_commit AS SIGNED)";
    if sqlx::query_scalar::<_, i64>(flush).fetch_one(&mut *connection).await? != 1 {
        tracing::warn!(
            "innodb_flush_log_at_trx_commit is not 1: a crash of MySQL can lose acknowledged messages"
        );
    }

    // Another program's `users` table would otherwise pass for a step that ran before a crash.
    let (tables, is_ours) = mysql_tables(connection).await?;
    ensure!(tables == 0 || is_ours, "it holds another program's tables; give Tidings an empty database");

    sqlx::raw_sql(
        "CREATE TABLE IF NOT EXISTS tidings_migrations \
         (version BIGINT PRIMARY KEY, steps BIGINT NOT NULL, finished BIGINT NOT NULL) ENGINE = InnoDB",
    )
    .execute(&mut *connection)
    .await?;
    let latest = "SELECT version, steps, finished FROM tidings_migrations ORDER BY version DESC LIMIT 1";
    let (begun, steps_done, finished): (i64, i64, bool) =
        sqlx::query_as(latest).fetch_optional(&mut *connection).await?.unwrap_or((0, 0, true));

    for (version, migration) in due(if finished { begun } else { begun - 1 }, begun)? {
        // The step after the last one recorded may have run just before a crash.
        let in_doubt = (version == begun).then_some(steps_done);
        record(connection, version, in_doubt.unwrap_or(0), false).await?;
        let steps: Vec<_> = migration.mysql.split_inclusive(';').filter(|step| step.ends_with(';')).collect();
        for (index, step) in (0..).zip(&steps).skip(in_doubt.unwrap_or(0) as usize) {
            match sqlx::raw_sql(*step).execute(&mut *connection).await {
                Err(error) if in_doubt == Some(index) && was_done_before(&error) => {}
                Err(error) => {
                    return Err(error).context(format!("migration {version}, statement {}", index + 1));
                }
                Ok(_) => {}
            }
            record(connection, version, index + 1, index + 1 == steps.len() as i64).await?;
        }
        tracing::info!(version, "migrated");
    }
    Ok(())
}

/// How many there are, and whether Tidings made them.
async fn mysql_tables(connection: &mut MySqlConnection) -> Result<(i64, bool)> {
    let tables = "SELECT COUNT(*), COUNT(CASE WHEN table_name = 'tidings_migrations' THEN 1 END) \
                  FROM information_schema.tables WHERE table_schema = DATABASE()";
    Ok(sqlx::query_as(tables).fetch_one(connection).await?)
}

async fn record(connection: &mut MySqlConnection, version: i64, steps: i64, finished: bool) -> Result<()> {
    let record = sqlx::query("REPLACE INTO tidings_migrations VALUES (?, ?, ?)");
    record.bind(version).bind(steps).bind(finished).execute(connection).await?;
    Ok(())
}

/// The table, column or index is there already, or what was to be dropped is gone.
fn was_done_before(error: &sqlx::Error) -> bool {
    matches!(mysql_number(error), Some(1050 | 1051 | 1060 | 1061 | 1091))
}
