//! Migrates the schema up or down through `migrations/`, safely even if replicas start together or die half way.
//!
//! Tidings has its own small runner because sea-orm's takes no lock, and MySQL cannot roll DDL back. On MySQL this one
//! holds a named lock on the session that runs the DDL, and records its progress after each statement.

mod catalogue;
mod mysql;
mod sqlite;

use anyhow::{Context, Result, anyhow, ensure};
use sqlx::Connection;

pub use catalogue::{SchemaVersion, check_known};
pub use mysql::connect_unpooled;

use super::{database::Database, dialect::Dialect, sql::sql};
use crate::{config::Settings, platform::data_dir::DataDir};

/// Brings the schema up to date.
pub async fn migrate(database: &Database) -> Result<()> {
    migrate_to(database, SchemaVersion::LATEST).await
}

/// Migrates only if the schema is older than this build's. It is for an in-process restart, where the replica may keep
/// running beside a newer version that has migrated further.
pub async fn migrate_if_behind(database: &Database) -> Result<()> {
    let finished =
        database.tuple(sql!("SELECT MAX(version) FROM tidings_migrations WHERE finished = 1")).await;
    let finished: Option<i64> = finished.map_err(|error| anyhow!(error.cause()))?.flatten();
    if finished < Some(SchemaVersion::LATEST.0) { migrate(database).await } else { Ok(()) }
}

pub async fn migrate_to(database: &Database, target: SchemaVersion) -> Result<()> {
    match database.dialect() {
        Dialect::Sqlite => sqlite::migrate(database.writes.get_sqlite_connection_pool(), target).await,
        Dialect::MySql => {
            let mut connection = connect_unpooled(database).await?;
            let outcome = mysql::migrate(&mut connection, target).await;
            // Closing the session releases the migration lock.
            let _ = connection.close().await;
            outcome
        }
    }
    .with_context(|| format!("cannot prepare {}", database.location()))
}

/// Opens the database, or fails if Tidings has never used it.
pub async fn open_existing(settings: &Settings) -> Result<Database> {
    if settings.database_url.is_none() {
        DataDir::existing_database(&settings.data_dir)?;
        return Database::open(settings).await;
    }
    let database = Database::open(settings).await?;
    let mut connection = connect_unpooled(&database).await?;
    let (_, is_ours) = mysql::tables(&mut connection).await?;
    connection.close().await?;
    ensure!(
        is_ours,
        "there is no data in {}; restore it first, or check `database_url`",
        database.location()
    );
    Ok(database)
}
