//! Makes a MySQL database hold exactly the rows of a SQLite database with the same schema.
//!
//! The copy stores no progress. It walks each table in key order, one range of rows (a "stretch") at a time, and writes
//! a range only if the two sides differ. So a second run resumes the first, even if the source has changed in between,
//! and verification is the same walk without the writes. The cost is that a second run reads everything that the first
//! one wrote.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection};
use tokio::time::timeout;

use super::table::{Table, TableRow};
use crate::{
    platform::{Database, Dialect, connect_unpooled, fault_point},
    transfer::sqlite_file::SqliteFile,
};

const ROWS_PER_STRETCH: usize = 2000;
/// Values double in size when written as hex, and MariaDB's default packet limit is 16 MiB.
const BYTES_PER_STRETCH: usize = 2 << 20;
const STRETCH_TIME_LIMIT: Duration = Duration::from_secs(300);

pub struct TableCopier {
    source: SqliteFile,
    target: MySqlConnection,
    tables: Vec<Table>,
}

#[derive(Clone, Copy, PartialEq)]
enum CopyPass {
    Copy,
    Verify,
}

impl TableCopier {
    /// Connects to the target and takes a named lock that keeps other copies out. Both databases must be migrated.
    pub async fn open(source: SqliteFile, target: &Database) -> Result<Self> {
        let mut target = connect_unpooled(target).await?;
        let session = "SET SESSION autocommit = 1, sql_mode = 'STRICT_ALL_TABLES', wait_timeout = 604800";
        sqlx::raw_sql(session).execute(&mut target).await?;
        let lock = "SELECT CAST(GET_LOCK(LEFT(CONCAT('tidings copy:', DATABASE()), 64), 10) AS SIGNED)";
        let locked: Option<i64> = sqlx::query_scalar(lock).fetch_one(&mut target).await?;
        ensure!(locked == Some(1), "another copy into that database is under way");
        let tables = Table::all(&source, &mut target).await?;
        Ok(Self { source, target, tables })
    }

    pub fn source(&self) -> &SqliteFile {
        &self.source
    }

    pub async fn source_rows(&self) -> Result<u64> {
        let mut rows = 0;
        for table in &self.tables {
            let count = format!("SELECT COUNT(*) FROM {}", table.stretch(Dialect::Sqlite, None, None));
            rows += self.source.rows::<(u64,)>(count).await?.pop().unwrap_or_default().0;
        }
        Ok(rows)
    }

    /// Whether the target has no running server, and no data except what a server writes when it starts.
    pub async fn is_target_unused(&mut self) -> Result<bool> {
        let running = format!("replicas WHERE expires_at > {}", Dialect::MySql.now());
        let tables = self
            .tables
            .iter()
            .map(|table| &table.name)
            .filter(|name| !matches!(name.as_str(), "server_state" | "provider_keys"));
        for rows in tables.chain([&running]) {
            let any = AssertSqlSafe(format!("SELECT 1 FROM {rows} LIMIT 1"));
            if sqlx::query(any).fetch_optional(&mut self.target).await?.is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns how many rows it wrote. `progress` is called with the number of rows compared so far.
    pub async fn copy(&mut self, progress: &(dyn Fn(u64) + Sync)) -> Result<u64> {
        let written = self.walk(CopyPass::Copy, progress).await?;
        // Carry over the auto-increment counters. The key of a deleted row must not be reused, since it may still be in
        // Redis or in a packed column.
        for (table, last) in
            self.source.rows::<(String, i64)>("SELECT name, seq FROM sqlite_sequence".to_owned()).await?
        {
            if self.tables.iter().any(|known| known.name == table) {
                let raise = format!("ALTER TABLE {table} AUTO_INCREMENT = {}", last + 1);
                sqlx::raw_sql(AssertSqlSafe(raise)).execute(&mut self.target).await?;
            }
        }
        Ok(written)
    }

    /// Reads every row of both databases, and fails at the first difference.
    pub async fn verify(&mut self, progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
        self.walk(CopyPass::Verify, progress).await.map(drop)
    }

    pub async fn close(self) -> Result<()> {
        self.source.close().await;
        Ok(self.target.close().await?)
    }

    async fn walk(&mut self, pass: CopyPass, progress: &(dyn Fn(u64) + Sync)) -> Result<u64> {
        let (mut passed, mut written) = (0, 0);
        for table in &self.tables {
            let mut after: Option<TableRow> = None;
            loop {
                let mut rows = read_stretch(&self.source, table, after.as_ref()).await?;
                let step = match_stretch(&mut self.target, table, after.as_ref(), &rows, pass);
                let step = timeout(STRETCH_TIME_LIMIT, step).await.context("MySQL did not answer").flatten();
                if step.with_context(|| {
                    format!("stopped at the table {}; run this again to carry on", table.name)
                })? {
                    written += rows.len() as u64;
                    fault_point!(format!("copy.after_{}", table.name));
                }
                passed += rows.len() as u64;
                progress(passed);
                // The last range is empty and has no upper bound, so it covers any extra rows in the target.
                let Some(last) = rows.pop() else { break };
                after = Some(last);
            }
        }
        Ok(written)
    }
}

async fn read_stretch(source: &SqliteFile, table: &Table, after: Option<&TableRow>) -> Result<Vec<TableRow>> {
    let select = table.select(Dialect::Sqlite, after, None, ROWS_PER_STRETCH);
    let mut found = sqlx::query(AssertSqlSafe(select)).persistent(false).fetch(&source.0);
    let mut rows = Vec::new();
    let mut bytes = 0;
    while bytes < BYTES_PER_STRETCH
        && let Some(row) = found.try_next().await?
    {
        let row = table.decode(&row)?;
        bytes += row.bytes();
        rows.push(row);
    }
    Ok(rows)
}

/// Makes the target's key range hold exactly `rows`, and returns whether it had to write. In the verify pass, a
/// difference is an error.
async fn match_stretch(
    target: &mut MySqlConnection,
    table: &Table,
    after: Option<&TableRow>,
    rows: &[TableRow],
    pass: CopyPass,
) -> Result<bool> {
    let select = table.select(Dialect::MySql, after, rows.last(), rows.len() + 1);
    let found = sqlx::raw_sql(AssertSqlSafe(select)).fetch_all(&mut *target).await?;
    if found.iter().map(|row| table.decode(row)).collect::<Result<Vec<_>>>()? == rows {
        return Ok(false);
    }
    ensure!(
        pass == CopyPass::Copy,
        "it differs from the source, so something else is writing to that database"
    );
    let mut transaction = target.begin().await?;
    let clear = (!found.is_empty())
        .then(|| format!("DELETE FROM {}", table.stretch(Dialect::MySql, after, rows.last())));
    for statement in clear.into_iter().chain(table.replace(rows)) {
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut *transaction).await?;
    }
    transaction.commit().await?;
    Ok(true)
}
