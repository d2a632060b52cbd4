//! Runs reads on either dialect, with a bounded number of prepared shapes.
//!
//! Every row count of a statement would be prepared anew and push another out of the connection's cache.
//! So lists of keys are padded to a power of two.

use std::{sync::Arc, time::Duration};

use futures_util::TryFutureExt;
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DbBackend, FromQueryResult, QueryResult, Statement, TryGetableMany,
    Value, sea_query::IntoValueTuple,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    client_reads::is_for_client,
    failover::Fence,
    failure::{from_driver, on_a_live_connection},
    txn::Open,
};
use crate::{
    model::{Error, Result, StoreFailure},
    telemetry::metric,
};

/// The longest that a read, or a whole transaction with its retries, may take.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(3);
pub(super) const ROWS_PER_STATEMENT: usize = 256;
/// Stands for the list in [`Sql::among`], or the conditions in [`Sql::for_any`].
const KEY_LIST: &str = "(..)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Sqlite,
    MySql,
}

impl Dialect {
    pub fn pick<T>(self, sqlite: T, mysql: T) -> T {
        match self {
            Self::Sqlite => sqlite,
            Self::MySql => mysql,
        }
    }

    /// The database's clock in milliseconds. Leases use it so that replicas' clocks need not agree.
    pub fn now(self) -> &'static str {
        self.pick(
            "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
            "CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)",
        )
    }

    /// SQLite needs no row locks: its transaction already excludes every other writer.
    pub fn for_update(self) -> &'static str {
        self.pick("", "FOR UPDATE")
    }

    pub fn for_update_skip_locked(self) -> &'static str {
        self.pick("", "FOR UPDATE SKIP LOCKED")
    }

    /// Left to itself, MySQL scans a small table and so waits for rows that were not asked for.
    pub fn by_primary_key(self) -> &'static str {
        self.pick("", "FORCE INDEX (PRIMARY)")
    }

    /// Follows a table's name, and holds the planner to one of its other indexes.
    pub fn by_index(self, name: &str) -> String {
        self.pick(format!("INDEXED BY {name}"), format!("FORCE INDEX ({name})"))
    }

    /// The function that gives the largest of its arguments.
    pub fn greatest(self) -> &'static str {
        self.pick("MAX", "GREATEST")
    }

    /// An inner join that the planner does not turn round.
    pub fn join_in_order(self) -> &'static str {
        self.pick("CROSS JOIN", "STRAIGHT_JOIN")
    }

    /// Ends an INSERT: on a clash, do `assignments`, in which `new(column)` is the value that was offered.
    pub fn on_conflict(self, assignments: &str) -> String {
        match self {
            Self::Sqlite => {
                format!("ON CONFLICT DO UPDATE SET {}", assignments.replace("new(", "(excluded."))
            }
            Self::MySql => format!("ON DUPLICATE KEY UPDATE {}", assignments.replace("new(", "VALUES(")),
        }
    }
}

/// A statement and its values. Build one with [`sql!`].
pub struct Sql {
    text: String,
    values: Vec<Value>,
    spread: Spread,
}

enum Spread {
    Once,
    Among(Vec<Vec<Value>>),
    ForAny(&'static str, Vec<Vec<Value>>),
    ForEach(Vec<Vec<Value>>),
}

/// `sql!("SELECT {columns} FROM t WHERE a = ?", a)`. Braces take constants only; anything else is a `?`.
macro_rules! sql {
    ($text:literal $(, $value:expr)* $(,)?) => {
        $crate::platform::Sql::new(format!($text), vec![$($value.into()),*])
    };
}
pub(crate) use sql;

impl Sql {
    /// For [`Sql::for_any`] and [`Sql::for_each`], whose cost grows faster than their length.
    pub const SETS_PER_STATEMENT: usize = 64;

    pub fn new(text: String, values: Vec<Value>) -> Self {
        Self { text, values, spread: Spread::Once }
    }

    /// Fills `IN (..)`, which must follow every `?`, with distinct values or tuples.
    ///
    /// A long list runs as several statements, in the order given; an empty one runs none.
    pub fn among<K: IntoValueTuple>(self, keys: impl IntoIterator<Item = K>) -> Self {
        let keys = keys.into_iter().map(|key| key.into_value_tuple().into_iter().collect()).collect();
        Self { spread: Spread::Among(keys), ..self }
    }

    /// Fills `(..)` with `condition` for each set of values, joined by OR.
    ///
    /// It is for a range under each of many keys, which MySQL reads as a range only if both ends are constants.
    /// The sets are padded with zeros, which must match no row.
    pub fn for_any<const N: usize>(select: String, condition: &'static str, sets: Vec<[i64; N]>) -> Self {
        Self { text: select, values: Vec::new(), spread: Spread::ForAny(condition, values_of(sets)) }
    }

    /// Gives [`Sql::for_any`] the values of the `?`s that come before its `(..)`.
    pub fn with_values(self, values: Vec<Value>) -> Self {
        Self { values, ..self }
    }

    /// Like [`Sql::for_any`], but repeats the whole SELECT, so that each set has its own LIMIT. It costs much more.
    pub fn for_each<const N: usize>(select: String, sets: Vec<[i64; N]>) -> Self {
        Self { text: select, values: Vec::new(), spread: Spread::ForEach(values_of(sets)) }
    }

    pub(super) fn statements(self, dialect: Dialect) -> Vec<Statement> {
        let backend = dialect.pick(DbBackend::Sqlite, DbBackend::MySql);
        let repeated = |sets: &[Vec<Value>], text: &dyn Fn(usize) -> String| {
            let statement = |chunk: &[Vec<Value>]| {
                let count = chunk.len().next_power_of_two();
                let padded = chunk.iter().flatten().cloned().chain(std::iter::repeat(0_i64.into()));
                let values = self.values.iter().cloned().chain(padded.take(count * chunk[0].len()));
                Statement::from_sql_and_values(backend, text(count), values)
            };
            sets.chunks(Self::SETS_PER_STATEMENT).map(statement).collect()
        };
        let keys = match self.spread {
            Spread::Once => return vec![Statement::from_sql_and_values(backend, self.text, self.values)],
            Spread::Among(keys) => keys,
            Spread::ForAny(condition, sets) => {
                let any = |count| format!("({})", vec![condition; count].join(" OR "));
                return repeated(&sets, &|count| self.text.replacen(KEY_LIST, &any(count), 1));
            }
            Spread::ForEach(sets) => {
                let one = format!("SELECT * FROM ({}) one", self.text);
                return repeated(&sets, &|count| vec![&*one; count].join(" UNION ALL "));
            }
        };
        let for_chunk = |chunk: &[Vec<Value>]| {
            let (count, width) = (chunk.len().next_power_of_two(), chunk[0].len());
            let list = match (width, dialect) {
                (1, _) => placeholders(1, count),
                (_, Dialect::MySql) => format!("({})", placeholders(count, width)),
                // SQLite searches an index for row values only if they come from a SELECT.
                (_, Dialect::Sqlite) => format!("(SELECT * FROM (VALUES {}))", placeholders(count, width)),
            };
            let padded = chunk.iter().cycle().take(count).flatten();
            let values = self.values.iter().chain(padded).cloned();
            Statement::from_sql_and_values(backend, self.text.replacen(KEY_LIST, &list, 1), values)
        };
        keys.chunks(ROWS_PER_STATEMENT).map(for_chunk).collect()
    }
}

fn values_of<const N: usize>(sets: Vec<[i64; N]>) -> Vec<Vec<Value>> {
    sets.into_iter().map(|set| set.map(Value::from).into()).collect()
}

/// `(?,?),(?,?)`
pub(super) fn placeholders(rows: usize, width: usize) -> String {
    vec![format!("({})", vec!["?"; width].join(",")); rows].join(",")
}

pub(super) struct ReadPools {
    pub own: DatabaseConnection,
    pub for_clients: DatabaseConnection,
    pub fence: Arc<Fence>,
}

#[derive(Clone)]
pub(super) enum Link {
    Pools(Arc<ReadPools>),
    Transaction(Arc<Open>),
}

/// Something to read from: the pool, where each statement sees the latest commit, or a transaction.
#[derive(Clone)]
pub struct Conn {
    dialect: Dialect,
    link: Link,
}

impl Conn {
    pub(super) fn new(dialect: Dialect, link: Link) -> Self {
        Self { dialect, link }
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// Rows by column name.
    pub async fn rows<T: FromQueryResult>(&self, sql: Sql) -> Result<Vec<T>> {
        self.query(sql).await?.iter().map(|row| T::from_query_result(row, "").map_err(from_driver)).collect()
    }

    pub async fn row<T: FromQueryResult>(&self, sql: Sql) -> Result<Option<T>> {
        Ok(self.rows(sql).await?.pop())
    }

    /// Rows by position, as tuples or single values.
    pub async fn tuples<T: TryGetableMany>(&self, sql: Sql) -> Result<Vec<T>> {
        self.query(sql).await?.iter().map(|row| row.try_get_many_by_index().map_err(from_driver)).collect()
    }

    pub async fn tuple<T: TryGetableMany>(&self, sql: Sql) -> Result<Option<T>> {
        Ok(self.tuples(sql).await?.pop())
    }

    async fn query(&self, sql: Sql) -> Result<Vec<QueryResult>> {
        let mut rows = Vec::new();
        for statement in sql.statements(self.dialect) {
            #[cfg(test)]
            super::testing::note_read(&statement);
            rows.extend(match &self.link {
                Link::Pools(pools) => {
                    let pool = if is_for_client()? { &pools.for_clients } else { &pools.own };
                    let read = on_a_live_connection(|| pool.query_all_raw(statement.clone()));
                    in_time(pools.fence.pass().and_then(|()| read)).await?
                }
                Link::Transaction(open) => {
                    open.settled().await?.query_all_raw(statement).await.map_err(from_driver)?
                }
            });
        }
        Ok(rows)
    }

    pub(super) fn pools(&self) -> Option<&ReadPools> {
        match &self.link {
            Link::Pools(pools) => Some(pools),
            Link::Transaction(_) => None,
        }
    }
}

pub(super) async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| {
        metric::DEPENDENCY_FAILURES.add_to(["database"], 1);
        Err(Error::store(StoreFailure::Away, format!("no answer from the database in {TIME_LIMIT:?}")))
    };
    tokio::time::timeout(TIME_LIMIT, work).await.unwrap_or_else(late)
}
