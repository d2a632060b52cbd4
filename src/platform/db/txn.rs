//! The handle through which modules read and write inside a transaction.

use std::{ops::Deref, sync::Arc};

use sea_orm::{ActiveModelTrait, EntityTrait, Value, sea_query::OnConflict};

use super::{
    conn::{Conn, Target, connection_by_deref},
    open_transaction::OpenTransaction,
    sql::{IntoStatements, ROWS_PER_STATEMENT, Sql},
};
use crate::model::{ConversationId, Result, Seq};

/// A [`Conn`] inside a transaction. Functions that lock or write rows take this type.
pub struct Txn {
    conn: Conn,
    open: Arc<OpenTransaction>,
}

impl Txn {
    pub(super) fn new(open: Arc<OpenTransaction>) -> Self {
        Self { conn: Conn::new(open.dialect, Target::Transaction(open.clone())), open }
    }

    /// Runs a raw statement, and returns how many rows matched.
    pub async fn execute(&self, sql: Sql) -> Result<u64> {
        let mut matched = 0;
        for statement in sql.statements(self.dialect()) {
            matched += self.open.execute(statement).await?.rows_affected();
        }
        Ok(matched)
    }

    /// Buffers a write until the next statement, [`Txn::flush`] or the commit. Any error from it is returned there.
    ///
    /// Every `?` in the statement's text must be a placeholder, even inside a string literal.
    pub fn defer(&self, write: impl IntoStatements) {
        self.open.defer(write);
    }

    /// Defers the insert of any number of rows, which must all set the same columns.
    pub fn defer_inserts<A: ActiveModelTrait>(
        &self,
        rows: impl IntoIterator<Item = A>,
        on_conflict: Option<OnConflict>,
    ) {
        let mut rows = Vec::from_iter(rows).into_iter();
        while rows.len() > 0 {
            let count = 1 << rows.len().min(ROWS_PER_STATEMENT).ilog2();
            let insert = A::Entity::insert_many(rows.by_ref().take(count));
            match &on_conflict {
                Some(action) => self.defer(insert.on_conflict(action.clone())),
                None => self.defer(insert),
            }
        }
    }

    /// Defers `INSERT INTO {target} VALUES … {tail}`. Use it for the rows that every send writes, since it avoids the
    /// cost of the query builder.
    pub fn defer_rows<const N: usize>(
        &self,
        target: &str,
        rows: impl IntoIterator<Item = [Value; N]>,
        tail: &str,
    ) {
        self.open.defer_rows(target, Vec::from_iter(rows), tail);
    }

    /// Remembers a new message, so that the replica can log it if the database loses this commit.
    ///
    /// Call it before the last deferred writes are flushed, since the commit counter is updated along with them.
    pub fn note_message(&self, conversation: &ConversationId, seq: Seq) {
        self.open.note_message(conversation, seq);
    }

    pub async fn flush(&self) -> Result<()> {
        self.open.flushed().await.map(drop)
    }
}

connection_by_deref!(Txn);

impl Deref for Txn {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        &self.conn
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::StoreFailure,
        platform::{db::sql::sql, testing},
    };

    const STATE: &str = "server_state (name, value)";

    #[tokio::test]
    async fn a_deferred_write_takes_a_value_of_any_type() {
        let (database, _folder) = testing::database().await;
        let values: &[Value] = &[
            true.into(),
            1_i8.into(),
            1_i32.into(),
            1_u64.into(),
            1.0_f64.into(),
            None::<bool>.into(),
            None::<i32>.into(),
        ];
        let write = |txn: Txn| async move {
            for (number, value) in values.iter().enumerate() {
                let insert = "INSERT INTO leases (name, owner, expires_at) VALUES (?, ?, COALESCE(?, 1))";
                txn.defer(sql!("{insert}", number.to_string(), '\'', value.clone()));
            }
            Ok(())
        };
        database.transaction(write).await.unwrap();
        let stored: Vec<(String, i64)> =
            database.tuples(sql!("SELECT owner, expires_at FROM leases")).await.unwrap();
        assert_eq!(stored, vec![("'".to_owned(), 1); values.len()]);
    }

    #[tokio::test]
    async fn deferred_writes_keep_their_order_and_their_text_and_fail_the_commit() {
        let (database, _folder) = testing::database().await;
        let text = "?'; --\\";
        let read = || sql!("SELECT value FROM server_state WHERE name LIKE 'n%' ORDER BY name");
        let write = |txn: Txn| async move {
            txn.defer_rows(STATE, ["n1", "n2", "n3"].map(|name| [name.into(), text.into()]), "");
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
                txn.defer_rows(STATE, [[name.into(), text.into()]], "");
            }
            Ok(())
        };
        assert_eq!(database.transaction(clash).await.unwrap_err().failure(), Some(StoreFailure::Duplicate));
        assert_eq!(database.tuples::<String>(read()).await.unwrap().len(), 3);
    }
}
