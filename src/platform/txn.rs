//! Writes inside a transaction. Those that need no answer are held back, and go to the database together.
//!
//! Each trip wakes two threads or crosses the network, which costs more than writing a few rows does.

use std::{
    fmt::Write,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use sea_orm::{ConnectionTrait, DatabaseTransaction, DbBackend, Statement, Value};

use super::{
    Conn, Dialect, Sql,
    failover::Tally,
    failure::from_driver,
    sql::{Link, ROWS_PER_STATEMENT, placeholders},
};
use crate::model::{ConversationId, Error, Result, Seq, StoreFailure};

/// MySQL 8 takes packets of 64 MiB unless told otherwise.
const MYSQL_TRIP_BYTES: usize = 1 << 20;
/// SQLite prepares each combination of statements anew, so only those of a message or two are joined.
const SQLITE_JOINED_VALUES: usize = 80;

/// A [`Conn`] inside a transaction. Functions that lock or write ask for this.
pub struct Txn {
    conn: Conn,
    open: Arc<Open>,
}

pub(super) struct Open {
    dialect: Dialect,
    transaction: DatabaseTransaction,
    /// On MySQL they have their values written in.
    held: Mutex<Vec<(String, Vec<Value>)>>,
    /// Whether it has run a write that was not held back.
    has_executed: AtomicBool,
    /// `None` outside a server.
    tally: Mutex<Option<Tally>>,
}

impl Open {
    pub fn new(dialect: Dialect, transaction: DatabaseTransaction, tally: Option<Tally>) -> Arc<Self> {
        let (held, has_executed) = Default::default();
        Arc::new(Self { dialect, transaction, held, has_executed, tally: Mutex::new(tally) })
    }

    /// The transaction, once it has run all that was held back.
    pub async fn settled(&self) -> Result<&DatabaseTransaction> {
        // The commit counter goes along with other writes, and so costs a send no trip of its own.
        if !self.held.lock().is_empty() {
            self.raise_counter();
        }
        let held = std::mem::take(&mut *self.held.lock());
        let is_mysql = self.dialect == Dialect::MySql;
        let joins =
            is_mysql || held.iter().map(|(_, values)| values.len()).sum::<usize>() <= SQLITE_JOINED_VALUES;
        let mut held = held.into_iter();
        while let Some((mut text, mut values)) = held.next() {
            while joins
                && text.len() < MYSQL_TRIP_BYTES
                && let Some((more, its_values)) = held.next()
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
            written.map_err(from_driver)?;
        }
        Ok(&self.transaction)
    }

    pub async fn commit(self: Arc<Self>) -> Result<()> {
        if self.has_executed.load(Ordering::Relaxed) {
            self.raise_counter();
        }
        self.settled().await.inspect_err(|error| self.abandon(error))?;
        let open = Arc::into_inner(self).expect("a transaction's handle does not outlive its work");
        open.transaction.commit().await.map_err(from_driver)?;
        open.tally.into_inner().into_iter().for_each(Tally::committed);
        Ok(())
    }

    /// Call it when the transaction fails before its commit. Dropping it then rolls it back.
    pub fn abandon(&self, error: &Error) {
        let is_reachable = error.failure() != Some(StoreFailure::Away);
        self.tally.lock().take().into_iter().filter(|_| is_reachable).for_each(Tally::rolled_back);
    }

    fn raise_counter(&self) {
        let raise = self.tally.lock().as_mut().and_then(|tally| tally.raise(self.dialect));
        raise.into_iter().for_each(|raise| self.hold(raise));
    }

    fn hold(&self, sql: Sql) {
        for Statement { sql: text, values, .. } in sql.statements(self.dialect) {
            let values = values.map(|values| values.0).unwrap_or_default();
            self.held.lock().push(match self.dialect {
                Dialect::Sqlite => (text, values),
                Dialect::MySql => {
                    let (mut filled, mut values) = (String::new(), values.iter());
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

impl Txn {
    pub(super) fn new(open: Arc<Open>) -> Self {
        Self { conn: Conn::new(open.dialect, Link::Transaction(open.clone())), open }
    }

    /// Returns how many rows matched.
    pub async fn execute(&self, sql: Sql) -> Result<u64> {
        let mut matched = 0;
        for statement in sql.statements(self.dialect()) {
            matched +=
                self.open.settled().await?.execute_raw(statement).await.map_err(from_driver)?.rows_affected();
        }
        self.open.has_executed.fetch_or(matched > 0, Ordering::Relaxed);
        Ok(matched)
    }

    /// Runs an INSERT of one row and returns the key that the database gave it.
    pub async fn insert_one(&self, sql: Sql) -> Result<i64> {
        let statement = sql.statements(self.dialect()).pop().expect("an insert has no key list");
        let inserted = self.open.settled().await?.execute_raw(statement).await.map_err(from_driver)?;
        self.open.has_executed.store(true, Ordering::Relaxed);
        inserted.last_insert_id().try_into().map_err(Error::fault)
    }

    /// `INSERT INTO {target} VALUES … {tail}` for any number of rows, in the order given.
    ///
    /// It is held back until the next statement, [`Txn::flush`] or the commit, which is where it can fail.
    pub fn insert<const N: usize>(
        &self,
        target: &str,
        rows: impl IntoIterator<Item = [Value; N]>,
        tail: &str,
    ) {
        let (mut rows, mut held) = (Vec::from_iter(rows).into_iter(), self.open.held.lock());
        while rows.len() > 0 {
            let (list, values) = match self.dialect() {
                // A few prepared sizes are the cheapest way here.
                Dialect::Sqlite => {
                    let count = 1 << rows.len().min(ROWS_PER_STATEMENT).ilog2();
                    (placeholders(count, N), rows.by_ref().take(count).flatten().collect())
                }
                Dialect::MySql => (mysql_rows(&mut rows), Vec::new()),
            };
            // A failure ends the whole transaction, so SQLite need keep nothing to undo this statement alone.
            let insert = self.dialect().pick("INSERT OR FAIL", "INSERT");
            held.push((format!("{insert} INTO {target} VALUES {list} {tail}"), values));
        }
    }

    /// Holds any write back, as [`Txn::insert`] does. Its text may have no `?` but for its values.
    pub fn defer(&self, sql: Sql) {
        self.open.hold(sql);
    }

    /// Has the replica remember a new message, so that it can name it if the database loses this commit.
    ///
    /// Call it before the last of the writes that are held back has gone.
    pub fn note_message(&self, conversation: &ConversationId, seq: Seq) {
        if let Some(tally) = &mut *self.open.tally.lock() {
            tally.note_message(conversation.clone(), seq);
        }
    }

    pub async fn flush(&self) -> Result<()> {
        self.open.settled().await.map(drop)
    }
}

impl Deref for Txn {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        &self.conn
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

/// Text goes as hex, which no content or SQL mode can escape.
pub(super) fn mysql_literal(value: &Value, out: &mut String) {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let bytes = match value {
        Value::BigInt(Some(number)) => return write!(out, "{number}").expect("a String takes any write"),
        Value::Bool(Some(flag)) => return out.push(if *flag { '1' } else { '0' }),
        Value::BigInt(None) | Value::String(None) | Value::Bytes(None) => return out.push_str("NULL"),
        Value::String(Some(text)) => text.as_bytes(),
        Value::Bytes(Some(bytes)) => bytes,
        _ => unreachable!("writes that are held back have only i64, bool, text and bytes"),
    };
    out.push_str("x'");
    out.extend(bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|n| char::from(DIGITS[n as usize])));
    out.push('\'');
}

#[cfg(test)]
mod tests {
    use super::{
        super::{sql, testing},
        *,
    };

    const STATE: &str = "server_state (name, value)";

    #[tokio::test]
    async fn writes_that_are_held_back_keep_their_order_and_their_text_and_fail_the_commit() {
        let (database, _folder) = testing::database().await;
        let (text, read) =
            ("?'; --\\", || sql!("SELECT value FROM server_state WHERE name LIKE 'n%' ORDER BY name"));
        let write = |txn: Txn| async move {
            txn.insert(STATE, ["n1", "n2", "n3"].map(|name| [name.into(), text.into()]), "");
            txn.defer(sql!(
                "UPDATE server_state SET value = ? WHERE value = ? AND name = ?",
                "new",
                text,
                "n2"
            ));
            txn.tuples::<String>(read()).await
        };
        assert_eq!(database.transaction(write).await.unwrap(), [text, "new", text]);

        let clash = |txn: Txn| async move {
            for name in ["n4", "n1", "n5"] {
                txn.insert(STATE, [[name.into(), text.into()]], "");
            }
            Ok(())
        };
        assert_eq!(database.transaction(clash).await.unwrap_err().failure(), Some(StoreFailure::Duplicate));
        assert_eq!(database.tuples::<String>(read()).await.unwrap().len(), 3);
    }
}
