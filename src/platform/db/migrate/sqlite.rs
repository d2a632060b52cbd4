//! Migrations on SQLite, where the whole run from one version to another is a single transaction.

use anyhow::{Context, Result};
use sqlx::SqlitePool;

use super::catalogue::{SchemaVersion, check_known, forget_rollback, note_rollback, obstacle};

pub async fn migrate(pool: &SqlitePool, target: SchemaVersion) -> Result<()> {
    let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
    sqlx::raw_sql(
        "CREATE TABLE IF NOT EXISTS tidings_migrations \
         (version INTEGER PRIMARY KEY, steps INTEGER NOT NULL, finished INTEGER NOT NULL) STRICT",
    )
    .execute(&mut *transaction)
    .await?;
    let latest = "SELECT COALESCE(MAX(version), 0) FROM tidings_migrations";
    let finished = sqlx::query_scalar(latest).fetch_one(&mut *transaction).await?;
    check_known(finished)?;
    for (version, migration) in target.ups(finished) {
        let up = sqlx::raw_sql(migration.up.sqlite);
        up.execute(&mut *transaction).await.context(format!("migration {version}"))?;
        let record = sqlx::query("INSERT INTO tidings_migrations VALUES (?, 1, 1)").bind(version);
        record.execute(&mut *transaction).await?;
        tracing::info!(version, "migrated");
    }
    for (version, migration) in target.downs(finished) {
        for (feature, query) in migration.obstacles {
            if sqlx::query(*query).fetch_optional(&mut *transaction).await?.is_some() {
                return Err(obstacle(feature, target));
            }
        }
        sqlx::raw_sql(note_rollback(target)).execute(&mut *transaction).await?;
        let down = sqlx::raw_sql(migration.down.sqlite);
        down.execute(&mut *transaction).await.context(format!("undoing migration {version}"))?;
        let forget = sqlx::query("DELETE FROM tidings_migrations WHERE version = ?").bind(version);
        forget.execute(&mut *transaction).await?;
        tracing::info!(version, "undid a migration");
    }
    sqlx::raw_sql(forget_rollback(target)).execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}
