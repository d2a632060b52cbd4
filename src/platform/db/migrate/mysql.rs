//! Migrations on MySQL, which commits each DDL statement on its own. A named lock admits one migrator at a time, and
//! progress is recorded after every statement. An interrupted migration can be resumed in either direction.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sqlx::{AssertSqlSafe, ConnectOptions, MySqlConnection};

use super::catalogue::{Migration, SchemaVersion, check_known, forget_rollback, note_rollback, obstacle};
use crate::platform::{
    db::{database::Database, dialect::Dialect, failure::mysql_number},
    fault::fault_point,
};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const LOCK_WAIT_SECONDS: i64 = 600;

/// Opens a MySQL connection outside the pools, and so without their time limits. Its errors tell the operator what to
/// check.
pub async fn connect_unpooled(database: &Database) -> Result<MySqlConnection> {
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

pub async fn migrate(connection: &mut MySqlConnection, target: SchemaVersion) -> Result<()> {
    // The lock and the DDL share a session, so the lock stays held while a dead replica's last statement is still
    // running. `wait_timeout` ends the session of a frozen replica.
    sqlx::raw_sql("SET SESSION autocommit = 1, wait_timeout = 10").execute(&mut *connection).await?;
    let database: String = sqlx::query_scalar("SELECT DATABASE()").fetch_one(&mut *connection).await?;
    let name: String = format!("tidings:{database}").chars().take(64).collect();
    let lock = sqlx::query_scalar("SELECT GET_LOCK(?, ?)").bind(name).bind(LOCK_WAIT_SECONDS);
    let locked: Option<i64> = lock.fetch_one(&mut *connection).await?;
    ensure!(locked == Some(1), "another replica has been migrating for {LOCK_WAIT_SECONDS} s");

    // Without this check, another program's `users` table could be mistaken for a step that ran before a crash.
    let (count, is_ours) = tables(connection).await?;
    ensure!(count == 0 || is_ours, "it holds another program's tables; give Tidings an empty database");

    sqlx::raw_sql(
        "CREATE TABLE IF NOT EXISTS tidings_migrations \
         (version BIGINT PRIMARY KEY, steps BIGINT NOT NULL, finished BIGINT NOT NULL) ENGINE = InnoDB",
    )
    .execute(&mut *connection)
    .await?;
    let latest = "SELECT version, steps, finished FROM tidings_migrations ORDER BY version DESC LIMIT 1";
    let (begun, steps_done, finished): (i64, i64, bool) =
        sqlx::query_as(latest).fetch_optional(&mut *connection).await?.unwrap_or((0, 0, true));

    check_known(begun)?;
    let stopped_at = |version| (version == begun && !finished).then_some(steps_done);
    for (version, migration) in target.ups(if finished { begun } else { begun - 1 }) {
        apply(connection, version, migration, stopped_at(version)).await?;
    }
    if begun > target.0 {
        // Skip the checks of an unfinished migration. The tables that they read may not exist, and no replica of that
        // version has run.
        check_rollback(connection, target, if finished { begun } else { begun - 1 }).await?;
        sqlx::raw_sql(note_rollback(target)).execute(&mut *connection).await?;
    }
    for (version, migration) in target.downs(begun) {
        undo(connection, version, migration, stopped_at(version)).await?;
    }
    sqlx::raw_sql(forget_rollback(target)).execute(connection).await?;
    Ok(())
}

/// Applies a migration, resuming at the statement `stopped_at` if it was interrupted. That statement may already have
/// run, and those before it certainly have.
async fn apply(
    connection: &mut MySqlConnection,
    version: i64,
    migration: &Migration,
    stopped_at: Option<i64>,
) -> Result<()> {
    let statements = migration.up.mysql_statements();
    let first = stopped_at.unwrap_or(0);
    record(connection, version, first, false).await?;
    for (index, statement) in (0..).zip(&statements).skip(first as usize) {
        let outcome = run(connection, statement, stopped_at == Some(index)).await;
        outcome.with_context(|| format!("migration {version}, statement {}", index + 1))?;
        record(connection, version, index + 1, index + 1 == statements.len() as i64).await?;
    }
    tracing::info!(version, "migrated");
    Ok(())
}

async fn undo(
    connection: &mut MySqlConnection,
    version: i64,
    migration: &Migration,
    stopped_at: Option<i64>,
) -> Result<()> {
    let statements = migration.down.mysql_statements();
    let steps = (0..statements.len() as i64).rev().zip(statements);
    for (index, statement) in steps.filter(|(index, _)| stopped_at.is_none_or(|last| *index <= last)) {
        record(connection, version, index, false).await?;
        let outcome = run(connection, statement, stopped_at == Some(index)).await;
        outcome.with_context(|| format!("undoing migration {version}, statement {}", index + 1))?;
        // Not after a repeated statement, so that a test that kills every run still gets further each time.
        if stopped_at != Some(index) {
            fault_point!("migrate.after_undoing_a_statement");
        }
    }
    sqlx::query("DELETE FROM tidings_migrations WHERE version = ?").bind(version).execute(connection).await?;
    tracing::info!(version, "undid a migration");
    Ok(())
}

async fn check_rollback(
    connection: &mut MySqlConnection,
    target: SchemaVersion,
    finished: i64,
) -> Result<()> {
    if finished > target.0 {
        let now = Dialect::MySql.now();
        let newer =
            format!("SELECT COUNT(*) FROM replicas WHERE feature_level > {target} AND expires_at > {now}");
        let newer: i64 = sqlx::query_scalar(AssertSqlSafe(newer)).fetch_one(&mut *connection).await?;
        ensure!(
            newer == 0,
            "replicas that need the newer schema are running ({newer}); stop them first. \
             One that was killed counts until its lease runs out"
        );
    }
    for (feature, query) in target.downs(finished).flat_map(|(_, migration)| migration.obstacles) {
        if sqlx::query(*query).fetch_optional(&mut *connection).await?.is_some() {
            return Err(obstacle(feature, target));
        }
    }
    Ok(())
}

async fn run(
    connection: &mut MySqlConnection,
    statement: &'static str,
    may_have_run: bool,
) -> sqlx::Result<()> {
    match sqlx::raw_sql(statement).execute(connection).await {
        Err(error) if may_have_run && was_done_before(&error) => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// Returns how many tables the database has, and whether Tidings created them.
pub async fn tables(connection: &mut MySqlConnection) -> Result<(i64, bool)> {
    let tables = "SELECT COUNT(*), COUNT(CASE WHEN table_name = 'tidings_migrations' THEN 1 END) \
                  FROM information_schema.tables WHERE table_schema = DATABASE()";
    Ok(sqlx::query_as(tables).fetch_one(connection).await?)
}

async fn record(connection: &mut MySqlConnection, version: i64, steps: i64, finished: bool) -> Result<()> {
    let record = sqlx::query("REPLACE INTO tidings_migrations VALUES (?, ?, ?)");
    record.bind(version).bind(steps).bind(finished).execute(connection).await?;
    Ok(())
}

/// Whether the error shows that the statement has already run: what it creates exists, or what it drops is gone.
fn was_done_before(error: &sqlx::Error) -> bool {
    matches!(mysql_number(error), Some(1050 | 1051 | 1060 | 1061 | 1091))
}
