//! What one user has put in the logs, for an export or an erasure.

use super::{
    Journal, Place,
    rows::{EventRow, MESSAGE},
};
use crate::{
    model::{ConversationId, ConversationKey, Emoji, Limit, Message, Result, Seq, Timestamp, UserKey},
    platform::{Conn, Txn, sql},
};

/// How far a walk through a user's messages has come. It follows the one index that starts with the sender.
pub enum Walk {
    Past(ConversationKey),
    /// Those without a `client_id` come first, so a message that loses its own is not met twice.
    Unnamed(ConversationKey, i64),
    Named(ConversationKey, String),
}

impl Walk {
    pub const START: Self = Self::Past(ConversationKey(0));
}

pub struct OwnReaction {
    pub place: Place,
    pub conversation_id: ConversationId,
    pub emoji: Emoji,
    pub created_at: Timestamp,
}

impl Journal {
    /// The user's next messages, all of one conversation. `None` at the end.
    pub async fn sent_by(&self, user: UserKey, walk: &mut Walk) -> Result<Option<Vec<Place>>> {
        let (dialect, count) = (self.database.dialect(), Limit::MAX.count());
        let (index, row) = (
            dialect.pick("INDEXED BY events_by_client_id", "FORCE INDEX (events_by_client_id)"),
            dialect.pick("rowid", "seq"),
        );
        let theirs = format!("FROM events {index} WHERE actor_key = ? AND conversation_key");
        loop {
            let (next, places): (_, Vec<Place>) = match *walk {
                Walk::Past(after) => {
                    let next = sql!(
                        "SELECT conversation_key {theirs} > ? ORDER BY conversation_key LIMIT 1",
                        user,
                        after
                    );
                    let Some(key) = self.database.tuple(next).await? else { return Ok(None) };
                    (Walk::Unnamed(key, 0), Vec::new())
                }
                Walk::Unnamed(key, after) => {
                    let page = sql!(
                        "SELECT {row}, seq, type {theirs} = ? AND client_id IS NULL AND {row} > ? ORDER BY 1 LIMIT {count}",
                        user,
                        key,
                        after
                    );
                    let rows: Vec<(i64, Seq, i64)> = self.database.tuples(page).await?;
                    let next = rows
                        .last()
                        .map_or(Walk::Named(key, String::new()), |last| Walk::Unnamed(key, last.0));
                    (next, rows.iter().filter(|row| row.2 == MESSAGE).map(|row| (key, row.1)).collect())
                }
                Walk::Named(key, ref after) => {
                    let page = sql!(
                        "SELECT client_id, seq {theirs} = ? AND client_id > ? ORDER BY client_id LIMIT {count}",
                        user,
                        key,
                        after.clone()
                    );
                    let rows: Vec<(String, Seq)> = self.database.tuples(page).await?;
                    let next = rows.last().map_or(Walk::Past(key), |last| Walk::Named(key, last.0.clone()));
                    (next, rows.iter().map(|row| (key, row.1)).collect())
                }
            };
            *walk = next;
            if !places.is_empty() {
                return Ok(Some(places));
            }
        }
    }

    /// A page of the user's reactions, past `after`.
    pub async fn reactions_by(&self, user: UserKey, after: Option<&OwnReaction>) -> Result<Vec<OwnReaction>> {
        let ((conversation, seq), emoji) =
            after.map(|last| (last.place, last.emoji.to_string())).unwrap_or_default();
        let query = sql!(
            "SELECT r.conversation_key, r.seq, c.conversation_id, r.emoji, r.created_at FROM reactions r \
             LEFT JOIN conversations c ON c.conversation_key = r.conversation_key \
             WHERE r.user_key = ? AND r.conversation_key >= ? AND (r.conversation_key, r.seq, r.emoji) > (?, ?, ?) \
             ORDER BY r.conversation_key, r.seq, r.emoji LIMIT ?",
            user,
            conversation,
            conversation,
            seq,
            emoji,
            Limit::MAX.count()
        );
        let reaction = |(key, seq, conversation_id, emoji, created_at)| OwnReaction {
            place: (key, seq),
            conversation_id,
            emoji,
            created_at,
        };
        Ok(self.database.tuples(query).await?.into_iter().map(reaction).collect())
    }

    /// Empties the user's timeline, with its private events, and forgets what they hid. Their numbers go on.
    pub async fn erase_own(&self, user: UserKey) -> Result<()> {
        self.expire_all(user).await?;
        self.database.delete_rows_of(user, "hidden_messages", "conversation_key, seq").await
    }
}

/// In order, whoever may see them, and in dissolved conversations too.
pub async fn stored_messages(conn: &Conn, places: &[Place]) -> Result<Vec<Message>> {
    let mut rows = EventRow::read(conn, places.to_vec()).await?;
    rows.sort_by_key(EventRow::place);
    rows.into_iter().map(EventRow::into_message).collect()
}

pub async fn not_yet_erased(conn: &Conn, places: &[Place]) -> Result<Vec<Place>> {
    let query = sql!(
        "SELECT conversation_key, seq FROM events \
         WHERE (recalled_at IS NULL OR request_hash IS NOT NULL) AND (conversation_key, seq) IN (..)"
    );
    conn.tuples(query.among(places.to_vec())).await
}

/// A recall leaves these, so that a late repeat stores nothing. But one is the sender's text, and the other its hash.
pub fn forget_requests(txn: &Txn, places: &[Place]) {
    let forget =
        sql!("UPDATE events SET client_id = NULL, request_hash = NULL WHERE (conversation_key, seq) IN (..)");
    txn.defer(forget.among(places.to_vec()));
}

pub async fn has_reacted(
    txn: &Txn,
    user: UserKey,
    OwnReaction { place, emoji, .. }: &OwnReaction,
) -> Result<bool> {
    let query = sql!(
        "SELECT seq FROM reactions WHERE conversation_key = ? AND seq = ? AND user_key = ? AND emoji = ?",
        place.0,
        place.1,
        user,
        emoji.clone()
    );
    Ok(txn.tuple::<Seq>(query).await?.is_some())
}
