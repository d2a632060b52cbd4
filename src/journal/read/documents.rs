//! Reads messages for the search indexer.

use sea_orm::FromQueryResult;

use crate::{
    journal::rows::{MESSAGE, compare_position},
    model::{ConversationKey, LogPosition, Result, Seq, Timestamp, UserKey},
    platform::{Conn, Sql, sql},
};

/// Deleting a message's content has no event of its own, so it counts as one more version.
const COLUMNS: &str = "e.conversation_key AS conversation, e.seq, COALESCE(e.updated_seq, e.seq) + (e.type < 0) AS version, \
                       e.actor_key AS sender, e.created_at, e.text";

/// A message in its current state. A recalled or deleted message has no text, and nor has an open stream.
#[derive(Clone, FromQueryResult)]
pub struct SearchableMessage {
    pub conversation: ConversationKey,
    pub seq: Seq,
    pub version: Seq,
    pub sender: UserKey,
    pub created_at: Timestamp,
    pub text: Option<String>,
}

/// The message that each of these events is about.
pub async fn searchable_messages(
    conn: &Conn,
    events: Vec<LogPosition>,
) -> Result<Vec<(LogPosition, SearchableMessage)>> {
    #[derive(FromQueryResult)]
    struct Row {
        #[sea_orm(nested)]
        document: SearchableMessage,
        event_seq: Seq,
    }
    let join = conn.dialect().join_in_order();
    let query = sql!(
        "SELECT {COLUMNS}, x.seq AS event_seq FROM events x \
         {join} events e ON e.conversation_key = x.conversation_key AND e.seq = x.message_seq \
         WHERE (x.conversation_key, x.seq) IN (..)"
    );
    let rows: Vec<Row> = conn.rows(query.among(events)).await?;
    Ok(rows.into_iter().map(|row| ((row.document.conversation, row.event_seq), row.document)).collect())
}

/// The messages among the next `count` events of all the logs, and the last event read, if there was any.
pub async fn searchable_messages_after(
    conn: &Conn,
    (conversation, seq): LogPosition,
    count: i64,
) -> Result<(Vec<SearchableMessage>, Option<LogPosition>)> {
    #[derive(FromQueryResult)]
    struct Row {
        #[sea_orm(nested)]
        document: SearchableMessage,
        kind: i64,
    }
    let dialect = conn.dialect();
    let index = dialect.by_primary_key();
    let (after, mut values) = compare_position(dialect, ">", (conversation, seq));
    values.push(count.into());
    let query = format!(
        "SELECT {COLUMNS}, ABS(e.type) AS kind FROM events e {index} WHERE {after} ORDER BY e.conversation_key, e.seq LIMIT ?"
    );
    let rows: Vec<Row> = conn.rows(Sql::new(query, values)).await?;
    let last = rows.last().map(|row| (row.document.conversation, row.document.seq));
    Ok((rows.into_iter().filter(|row| row.kind == MESSAGE).map(|row| row.document).collect(), last))
}

pub async fn event_count(conn: &Conn) -> Result<i64> {
    let count = sql!("SELECT CAST(COALESCE(SUM(last_seq), 0) AS SIGNED) FROM conversation_heads");
    Ok(conn.tuple(count).await?.unwrap_or(0))
}
