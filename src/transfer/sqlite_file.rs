//! Read-only access to a SQLite database. It takes no lock on the data folder, so it works while a server is running,
//! and its statements have no time limit.

use std::{fs::File, path::Path};

use anyhow::{Context, Result};
use sqlx::{
    AssertSqlSafe, ConnectOptions, FromRow, SqlitePool,
    sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteRow},
};

use crate::platform::{StateKey, check_known};

pub struct SqliteFile(pub(super) SqlitePool);

impl SqliteFile {
    /// Fails if the database's schema is newer than this build knows.
    pub async fn open(path: &Path) -> Result<Self> {
        let open = async {
            let options =
                SqliteConnectOptions::new().filename(path).read_only(true).disable_statement_logging();
            let file = Self(SqlitePoolOptions::new().max_connections(1).connect_with(options).await?);
            let latest = "SELECT COALESCE(MAX(version), 0) FROM tidings_migrations";
            check_known(sqlx::query_scalar(latest).fetch_one(&file.0).await?).map(|()| file)
        };
        open.await.with_context(|| format!("cannot read {}", path.display()))
    }

    /// Writes a consistent snapshot of the database into the empty file `to`, without blocking writers.
    pub async fn snapshot(&self, to: &Path) -> Result<Self> {
        // The path is made absolute, because SQLite would read a name that starts with `file:` as a URI.
        let absolute = std::path::absolute(to)?;
        let name = absolute.to_str().context("the folder's name is not UTF-8")?;
        let written = sqlx::query("VACUUM INTO ?").bind(name).execute(&self.0).await;
        written.with_context(|| format!("cannot write {name}"))?;
        File::options().write(true).open(to)?.sync_all()?;
        Self::open(to).await
    }

    pub async fn rows<T>(&self, select: String) -> Result<Vec<T>>
    where
        T: for<'row> FromRow<'row, SqliteRow> + Send + Unpin,
    {
        Ok(sqlx::query_as(AssertSqlSafe(select)).fetch_all(&self.0).await?)
    }

    pub async fn state(&self, key: StateKey) -> Result<Option<String>> {
        let read = sqlx::query_scalar("SELECT value FROM server_state WHERE name = ?").bind(key.name());
        Ok(read.fetch_optional(&self.0).await?)
    }

    pub async fn close(self) {
        self.0.close().await;
    }
}
