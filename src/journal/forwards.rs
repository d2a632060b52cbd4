//! Records where each user's messages have been forwarded to, so that an erasure finds the copies.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use crate::{
    model::{Limit, LogPosition, Result, UserKey},
    platform::{Conn, Database, Txn, sql},
    schema::forward,
};

pub fn note_forward(txn: &Txn, author: UserKey, (conversation, seq): LogPosition) {
    txn.defer_rows(
        "forwards (user_key, conversation_key, seq)",
        [[author.into(), conversation.into(), seq.into()]],
        "",
    );
}

/// The first few copies of the user's messages, all in one conversation.
pub async fn forwarded_copies(conn: &Conn, author: UserKey) -> Result<Vec<LogPosition>> {
    let rows = forward::Entity::find()
        .filter(forward::Column::UserKey.eq(author))
        .order_by_asc(forward::Column::ConversationKey)
        .limit(Limit::MAX.count() as u64)
        .all(conn)
        .await?;
    let together = rows.chunk_by(|a, b| a.conversation_key == b.conversation_key).next().unwrap_or_default();
    Ok(together.iter().map(|row| (row.conversation_key, row.seq)).collect())
}

pub async fn forget_copies(database: &Database, author: UserKey, copies: &[LogPosition]) -> Result<()> {
    let forget = |txn: Txn| async move {
        let rows = copies.iter().map(|&(conversation, seq)| (author, conversation, seq));
        txn.execute(
            sql!("DELETE FROM forwards WHERE (user_key, conversation_key, seq) IN (..)")
                .among(Vec::from_iter(rows)),
        )
        .await
    };
    database.transaction(forget).await.map(drop)
}
