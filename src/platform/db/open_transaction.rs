//! A transaction's connection, and the writes that it defers.
//!
//! A round trip wakes two threads or crosses the network, which costs more than writing a few rows does. So writes that
//! need no answer wait for the next read or the commit, and then go together. A send on MySQL takes six round trips:
//! begin, three reads, the writes with the commit counter, and commit.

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

/// MySQL 8 takes packets of 64 MiB unless told otherwise.
const MYSQL_TRIP_BYTES: usize = 1 << 20;

/// SQLite prepares each combination of statements anew, so only those of a message or two are joined.
const SQLITE_JOINED_VALUES: usize = 80;

pub struct OpenTransaction {
    pub dialect: Dialect,
    transaction: DatabaseTransaction,
    /// On MySQL they have their values written in.
    deferred: Mutex<Vec<(String, Vec<Value>)>>,
    /// Whether it has run a write that was not deferred.
    has_executed: AtomicBool,
    /// `None` outside a server.
    tally: Mutex<Option<CounterUse>>,
}

impl OpenTransaction {
    pub fn new(dialect: Dialect, transaction: DatabaseTransaction, tally: Option<CounterUse>) -> Arc<Self> {
        let (deferred, has_executed) = Default::default();
        Arc::new(Self { dialect, transaction, deferred, has_executed, tally: Mutex::new(tally) })
    }

    /// The transaction, once it has run every deferred write.
    pub async fn flushed(&self) -> Result<&DatabaseTransaction> {
        // The commit counter goes along with other writes, and so costs a send no trip of its own.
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
        if let Some(tally) = &mut *self.tally.lock() {
            tally.note_message(conversation.clone(), seq);
        }
    }

    pub fn defer_rows<const N: usize>(&self, target: &str, rows: Vec<[Value; N]>, tail: &str) {
        let mut rows = rows.into_iter();
        let mut deferred = self.deferred.lock();
        while rows.len() > 0 {
            let (list, values) = match self.dialect {
                // A few prepared sizes are the cheapest way here.
                Dialect::Sqlite => {
                    let count = 1 << rows.len().min(ROWS_PER_STATEMENT).ilog2();
                    (placeholders(count, N), rows.by_ref().take(count).flatten().collect())
                }
                Dialect::MySql => (mysql_rows(&mut rows), Vec::new()),
            };
            // A failure ends the whole transaction, so SQLite need keep nothing to undo this statement alone.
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
        open.tally.into_inner().into_iter().for_each(CounterUse::committed);
        Ok(())
    }

    /// Call it when the transaction fails before its commit. Dropping it then rolls it back.
    pub fn abandon(&self, error: &Error) {
        let is_reachable = error.failure() != Some(StoreFailure::Unavailable);
        self.tally.lock().take().into_iter().filter(|_| is_reachable).for_each(CounterUse::rolled_back);
    }

    fn raise_counter(&self) {
        let raise = self.tally.lock().as_mut().and_then(|tally| tally.raise(self.dialect));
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

/// Takes as many rows as fit in one statement.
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
