//! Messages as the search index reads them.

use sea_orm::FromQueryResult;

use super::{Journal, Place, lookup::compare, rows::MESSAGE};
use crate::{
    model::{ConversationKey, EventRef, Result, Seq, Timestamp, UserKey},
    platform::{Sql, sql},
};

const COLUMNS: &str = "e.conversation_key AS conversation, e.seq, COALESCE(e.updated_seq, e.seq) AS version, \
                       e.actor_key AS sender, e.created_at, e.text";

/// A message as it now stands. A recalled one has no text.
#[derive(FromQueryResult)]
pub struct Document {
    pub conversation: ConversationKey,
    pub seq: Seq,
    pub version: Seq,
    pub sender: UserKey,
    pub created_at: Timestamp,
    pub text: Option<String>,
}

impl Journal {
    /// The message that each of these events is about.
    pub async fn documents(&self, events: &[EventRef]) -> Result<Vec<(Place, Document)>> {
        #[derive(FromQueryResult)]
        struct Row {
            #[sea_orm(nested)]
            document: Document,
            event_seq: Seq,
        }
        let join = self.database.dialect().join_in_order();
        let query = sql!(
            "SELECT {COLUMNS}, x.seq AS event_seq FROM events x \
             {join} events e ON e.conversation_key = x.conversation_key AND e.seq = x.message_seq \
             WHERE (x.conversation_key, x.seq) IN (..)"
        );
        let places: Vec<_> = events.iter().map(|event| (event.conversation, event.seq)).collect();
        let rows: Vec<Row> = self.database.rows(query.among(places)).await?;
        Ok(rows.into_iter().map(|row| ((row.document.conversation, row.event_seq), row.document)).collect())
    }

    /// The messages among the next `count` events of all the logs, and the last event read, if there was any.
    pub async fn documents_after(
        &self,
        (conversation, seq): Place,
        count: i64,
    ) -> Result<(Vec<Document>, Option<Place>)> {
        #[derive(FromQueryResult)]
        struct Row {
            #[sea_orm(nested)]
            document: Document,
            kind: i64,
        }
        let dialect = self.database.dialect();
        let (index, (after, mut values)) =
            (dialect.by_primary_key(), compare(dialect, ">", conversation.0, seq.0));
        values.push(count.into());
        let query = format!(
            "SELECT {COLUMNS}, e.type AS kind FROM events e {index} WHERE {after} ORDER BY e.conversation_key, e.seq LIMIT ?"
        );
        let rows: Vec<Row> = self.database.rows(Sql::new(query, values)).await?;
        let last = rows.last().map(|row| (row.document.conversation, row.document.seq));
        Ok((rows.into_iter().filter(|row| row.kind == MESSAGE).map(|row| row.document).collect(), last))
    }

    pub async fn event_count(&self) -> Result<i64> {
        let count = sql!("SELECT CAST(COALESCE(SUM(last_seq), 0) AS SIGNED) FROM conversation_heads");
        Ok(self.database.tuple(count).await?.unwrap_or(0))
    }
}
