//! Moves the schema up or down through `migrations/`, safely when replicas start together or die half way.

mod catalogue;
mod mysql;
mod sqlite;

use anyhow::{Context, Result, anyhow, ensure};
use sqlx::Connection;

pub use catalogue::{SchemaVersion, check_known};
pub use mysql::connect_alone;

use super::{database::Database, dialect::Dialect, sql::sql};
use crate::{config::Settings, platform::data_dir::DataDir};

/// Brings the schema up to date.
pub async fn migrate(database: &Database) -> Result<()> {
    migrate_to(database, SchemaVersion::LATEST).await
}

/// For a replica that was serving. It may go on beside a later version that has migrated further.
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
            let mut connection = connect_alone(database).await?;
            let outcome = mysql::migrate(&mut connection, target).await;
            // Ending the session is what releases the lock.
            let _ = connection.close().await;
            outcome
        }
    }
    .with_context(|| format!("cannot prepare {}", database.location()))
}

/// Refuses a database that Tidings has never used.
pub async fn open_existing(settings: &Settings) -> Result<Database> {
    if settings.database_url.is_none() {
        DataDir::existing_database(&settings.data_dir)?;
        return Database::open(settings).await;
    }
    let database = Database::open(settings).await?;
    let mut connection = connect_alone(&database).await?;
    let (_, is_ours) = mysql::tables(&mut connection).await?;
    connection.close().await?;
    ensure!(
        is_ours,
        "there is no data in {}; restore it first, or check `database_url`",
        database.location()
    );
    Ok(database)
}
