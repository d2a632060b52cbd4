//! A transaction's connection, and its deferred writes.
//!
//! A round trip wakes two threads or crosses the network, which costs more than writing a few rows. So writes whose
//! result is not needed are buffered until the next read or the commit, and then sent together. A send on MySQL takes
//! six round trips: begin, three reads, the writes with the commit counter, and commit.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use sea_orm::{ConnectionTrait, DatabaseTransaction, DbBackend, QueryResult, Statement, Value};

use super::{
    dialect::Dialect,
    failover::CounterUse,
    literal::mysql_literal,
    sql::{IntoStatements, ROWS_PER_STATEMENT, placeholders},
};
use crate::model::{ConversationId, Error, Result, Seq, StoreFailure};

/// The approximate size limit of one round trip. It is well below MySQL 8's default packet limit of 64 MiB.
const MYSQL_TRIP_BYTES: usize = 1 << 20;

/// On SQLite, deferred statements are joined only if they have at most this many values, which is enough for a message
/// or two. Each new combination of statements has to be prepared again.
const SQLITE_JOINED_VALUES: usize = 80;

pub struct OpenTransaction {
    pub dialect: Dialect,
    transaction: DatabaseTransaction,
    /// The deferred statements and their values. On MySQL the values are already inlined in the text.
    deferred: Mutex<Vec<(String, Vec<Value>)>>,
    /// Whether it has run a write that was not deferred.
    has_executed: AtomicBool,
    /// The commit counter. `None` in commands, which do not count their commits.
    counter: Mutex<Option<CounterUse>>,
}

impl OpenTransaction {
    pub fn new(dialect: Dialect, transaction: DatabaseTransaction, counter: Option<CounterUse>) -> Arc<Self> {
        let (deferred, has_executed) = Default::default();
        Arc::new(Self { dialect, transaction, deferred, has_executed, counter: Mutex::new(counter) })
    }

    /// Runs every deferred write, and returns the underlying transaction.
    pub async fn flushed(&self) -> Result<&DatabaseTransaction> {
        // The commit counter is updated along with the other writes, so it costs a send no extra round trip.
        if !self.deferred.lock().is_empty() {
            self.raise_counter();
        }
        let deferred = std::mem::take(&mut *self.deferred.lock());
        let is_mysql = self.dialect == Dialect::MySql;
        let joins = is_mysql
            || deferred.iter().map(|(_, values)| values.len()).sum::<usize>() <= SQLITE_JOINED_VALUES;
        let mut deferred = deferred.into_iter();
        while let Some((mut text, mut values)) = deferred.next() {
            while joins
                && text.len() < MYSQL_TRIP_BYTES
                && let Some((more, its_values)) = deferred.next()
            {
                text.extend([";", &more]);
                values.extend(its_values);
            }
            let written = if is_mysql {
                self.transaction.execute_unprepared(&text).await
            } else {
                self.transaction
                    .execute_raw(Statement::from_sql_and_values(DbBackend::Sqlite, text, values))
                    .await
            };
            written?;
        }
        Ok(&self.transaction)
    }

    pub async fn query(&self, statement: Statement) -> Result<Vec<QueryResult>> {
        // On SQLite, sea-orm runs an insert as a query in order to read what it returns.
        self.has_executed.fetch_or(!statement.sql.starts_with("SELECT"), Ordering::Relaxed);
        Ok(self.flushed().await?.query_all_raw(statement).await?)
    }

    pub async fn execute(&self, statement: Statement) -> Result<sea_orm::ExecResult> {
        let written = self.flushed().await?.execute_raw(statement).await?;
        self.has_executed.fetch_or(written.rows_affected() > 0, Ordering::Relaxed);
        Ok(written)
    }

    pub fn note_message(&self, conversation: &ConversationId, seq: Seq) {
        if let Some(counter) = &mut *self.counter.lock() {
            counter.note_message(conversation.clone(), seq);
        }
    }

    pub fn defer_rows<const N: usize>(&self, target: &str, rows: Vec<[Value; N]>, tail: &str) {
        let mut rows = rows.into_iter();
        let mut deferred = self.deferred.lock();
        while rows.len() > 0 {
            let (list, values) = match self.dialect {
                // Batch sizes are powers of two, so that SQLite can reuse a few prepared statements.
                Dialect::Sqlite => {
                    let count = 1 << rows.len().min(ROWS_PER_STATEMENT).ilog2();
                    (placeholders(count, N), rows.by_ref().take(count).flatten().collect())
                }
                Dialect::MySql => (mysql_rows(&mut rows), Vec::new()),
            };
            // Any failure aborts the whole transaction, so `OR FAIL` spares SQLite the journal for undoing one
            // statement.
            let insert = self.dialect.pick("INSERT OR FAIL", "INSERT");
            deferred.push((format!("{insert} INTO {target} VALUES {list} {tail}"), values));
        }
    }

    pub async fn commit(self: Arc<Self>) -> Result<()> {
        if self.has_executed.load(Ordering::Relaxed) {
            self.raise_counter();
        }
        self.flushed().await.inspect_err(|error| self.abandon(error))?;
        let open = Arc::into_inner(self).expect("a transaction's handle does not outlive its work");
        open.transaction.commit().await?;
        open.counter.into_inner().into_iter().for_each(CounterUse::committed);
        Ok(())
    }

    /// Call this when the transaction fails before its commit, and then drop the transaction to roll it back. The
    /// commit counter is freed for reuse, unless the database was unavailable.
    pub fn abandon(&self, error: &Error) {
        let is_reachable = error.failure() != Some(StoreFailure::Unavailable);
        self.counter.lock().take().into_iter().filter(|_| is_reachable).for_each(CounterUse::rolled_back);
    }

    fn raise_counter(&self) {
        let raise = self.counter.lock().as_mut().and_then(|counter| counter.raise(self.dialect));
        raise.into_iter().for_each(|raise| self.defer(raise));
    }

    pub fn defer(&self, sql: impl IntoStatements) {
        for Statement { sql: text, values, .. } in sql.into_statements(self.dialect) {
            let values = values.map(|values| values.0).unwrap_or_default();
            self.deferred.lock().push(match self.dialect {
                Dialect::Sqlite => (text, values),
                Dialect::MySql => {
                    let mut filled = String::new();
                    let mut values = values.iter();
                    for part in text.split('?') {
                        filled.push_str(part);
                        values.next().inspect(|value| mysql_literal(value, &mut filled));
                    }
                    (filled, Vec::new())
                }
            });
        }
    }
}

/// Formats as many of `rows` as fit in one statement as a VALUES list.
fn mysql_rows<const N: usize>(rows: &mut impl Iterator<Item = [Value; N]>) -> String {
    let mut out = String::new();
    while out.len() < MYSQL_TRIP_BYTES
        && let Some(row) = rows.next()
    {
        out.push_str(if out.is_empty() { "(" } else { ",(" });
        for value in &row {
            mysql_literal(value, &mut out);
            out.push(',');
        }
        out.pop();
        out.push(')');
    }
    out
}
