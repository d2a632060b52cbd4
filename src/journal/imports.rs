//! Reads what has been imported into a conversation.

use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};
use sea_orm::FromQueryResult;

use crate::{
    model::{ClientId, ConversationKey, Error, Result, Seq, Timestamp},
    platform::{Conn, sql},
    schema::imported_message,
};

/// The width of `imported_messages.source_hash`.
const HASH_BYTES: usize = 16;

pub fn source_hash(id: &ClientId) -> Vec<u8> {
    digest(&SHA256, id.as_ref().as_bytes()).as_ref()[..HASH_BYTES].to_vec()
}

#[derive(FromQueryResult)]
pub struct ImportState {
    /// It has a message that was not imported, so nothing more can go before that.
    pub is_live: bool,
    /// The time of the last imported message.
    pub newest_at: Option<Timestamp>,
    pub pins: i64,
}

impl ImportState {
    pub async fn read(conn: &Conn, conversation: ConversationKey) -> Result<Self> {
        let query = sql!(
            "SELECT h.last_message_seq > c.imported_seq AS is_live, e.created_at AS newest_at, \
             (SELECT COUNT(*) FROM pins p WHERE p.conversation_key = c.conversation_key) AS pins FROM conversations c \
             LEFT JOIN conversation_heads h ON h.conversation_key = c.conversation_key \
             LEFT JOIN events e ON e.conversation_key = c.conversation_key AND e.seq = c.imported_seq \
             WHERE c.conversation_key = ?",
            conversation
        );
        conn.row(query).await?.ok_or(Error::ConversationNotFound)
    }
}

/// Finds those of these source ids that have been imported, even if their messages have since been deleted.
pub async fn imported_seqs<'a>(
    conn: &Conn,
    conversation: ConversationKey,
    ids: impl IntoIterator<Item = &'a ClientId>,
) -> Result<HashMap<&'a ClientId, Seq>> {
    let by_hash: HashMap<_, _> = ids.into_iter().map(|id| (source_hash(id), id)).collect();
    let query = sql!(
        "SELECT * FROM imported_messages WHERE conversation_key = ? AND source_hash IN (..)",
        conversation
    );
    let rows: Vec<imported_message::Model> = conn.rows(query.among(by_hash.keys().cloned())).await?;
    Ok(rows.into_iter().map(|row| (by_hash[&row.source_hash], row.seq)).collect())
}

/// Every message up to this `seq` was imported.
pub async fn imported_seq(conn: &Conn, conversation: ConversationKey) -> Result<Seq> {
    let query = sql!("SELECT imported_seq FROM conversations WHERE conversation_key = ?", conversation);
    Ok(conn.tuple(query).await?.unwrap_or_default())
}

/// What a later import needs to know of a stored message.
#[derive(FromQueryResult)]
pub struct StoredFacts {
    pub seq: Seq,
    pub thread: Option<Seq>,
    pub reply_count: Option<i64>,
    pub edited_at: Option<Timestamp>,
    pub recalled_at: Option<Timestamp>,
}

pub async fn stored_facts(
    conn: &Conn,
    conversation: ConversationKey,
    seqs: Vec<Seq>,
) -> Result<HashMap<Seq, StoredFacts>> {
    let query = sql!(
        "SELECT seq, thread, reply_count, edited_at, recalled_at FROM events WHERE conversation_key = ? AND seq IN (..)",
        conversation
    );
    let rows: Vec<StoredFacts> = conn.rows(query.among(seqs)).await?;
    Ok(rows.into_iter().map(|row| (row.seq, row)).collect())
}
