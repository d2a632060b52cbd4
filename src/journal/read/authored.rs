//! Finds one user's messages and reactions, for an export or an erasure.

use std::ops::Range;

use sea_orm::EntityTrait;

use super::channels::last_seqs;
use crate::{
    journal::rows::{EventRow, MESSAGE},
    model::{
        ConversationId, ConversationKey, Emoji, Limit, LogPosition, Message, Result, Seq, Timestamp,
        UrlSigner, UserKey,
    },
    platform::{Conn, Txn, sql},
    schema::reaction,
};

/// If a user has this many events in one conversation, their messages are found by scanning its log instead of by
/// listing them from the index.
const LISTED_MAX: usize = 20_000;
const EVENTS_PER_SCAN: i64 = 4096;

/// The progress of an iteration over a user's messages, one conversation at a time and in `seq` order within each.
///
/// The only index that starts with the sender is not ordered by `seq`, and MySQL cannot resume a scan of it among rows
/// that have no `client_id`. So the user's events are listed from that index only once for each conversation.
#[derive(Default)]
pub struct AuthoredWalk {
    conversation: ConversationKey,
    /// The user's remaining events in this conversation, in descending order.
    listed: Vec<Seq>,
    /// The range of the log that remains to be scanned, if the user had too many events to list.
    unread: Range<i64>,
}

pub struct OwnReaction {
    pub position: LogPosition,
    pub conversation_id: ConversationId,
    pub emoji: Emoji,
    pub created_at: Timestamp,
}

/// Returns the user's next messages, which all belong to one conversation. The list may be empty before the end. `None`
/// means the end.
pub async fn sent_by(
    conn: &Conn,
    user: UserKey,
    walk: &mut AuthoredWalk,
) -> Result<Option<Vec<LogPosition>>> {
    if walk.listed.is_empty() && walk.unread.is_empty() {
        let Some(next) = walk_past(conn, user, walk.conversation).await? else { return Ok(None) };
        *walk = next;
    }
    let key = walk.conversation;
    let count = Limit::MAX.count() as usize;
    // `ABS` takes in deleted messages. Like the `+ 0`, it stops SQLite from choosing any index but the primary key.
    let index = conn.dialect().by_primary_key();
    let messages =
        format!("SELECT seq FROM events {index} WHERE conversation_key = ? AND ABS(type) = {MESSAGE}");
    let seqs: Vec<Seq> = if walk.listed.is_empty() {
        let first = walk.unread.start;
        let end = walk.unread.end.min(walk.unread.start + EVENTS_PER_SCAN);
        let scan = sql!(
            "{messages} AND actor_key + 0 = ? AND seq >= ? AND seq < ? ORDER BY seq LIMIT {count}",
            key,
            user,
            first,
            end
        );
        let seqs: Vec<Seq> = conn.tuples(scan).await?;
        walk.unread.start = seqs.get(count - 1).map_or(end, |last| last.0 + 1);
        seqs
    } else {
        let page = walk.listed.split_off(walk.listed.len().saturating_sub(count));
        conn.tuples(sql!("{messages} AND seq IN (..) ORDER BY seq", key).among(page)).await?
    };
    Ok(Some(seqs.into_iter().map(|seq| (key, seq)).collect()))
}

/// Starts iterating over the next conversation in which the user has an event.
async fn walk_past(conn: &Conn, user: UserKey, after: ConversationKey) -> Result<Option<AuthoredWalk>> {
    let index = conn.dialect().by_index("events_by_client_id");
    let theirs = format!("FROM events {index} WHERE actor_key = ? AND conversation_key");
    let next = sql!("SELECT conversation_key {theirs} > ? ORDER BY conversation_key LIMIT 1", user, after);
    let Some(conversation) = conn.tuple::<ConversationKey>(next).await? else { return Ok(None) };
    let seqs = sql!("SELECT seq {theirs} = ? LIMIT {LISTED_MAX}", user, conversation);
    let mut listed: Vec<Seq> = conn.tuples(seqs).await?;
    if listed.len() < LISTED_MAX {
        listed.sort_unstable_by_key(|seq| -seq.0);
        return Ok(Some(AuthoredWalk { conversation, listed, unread: 0..0 }));
    }
    let (_, last_seq) = last_seqs(conn, vec![conversation]).await?.pop().unwrap_or_default();
    Ok(Some(AuthoredWalk { conversation, listed: Vec::new(), unread: 1..last_seq.0 + 1 }))
}

/// A page of the user's reactions, past `after`.
pub async fn reactions_by(
    conn: &Conn,
    user: UserKey,
    after: Option<&OwnReaction>,
) -> Result<Vec<OwnReaction>> {
    let ((conversation, seq), emoji) =
        after.map(|last| (last.position, last.emoji.to_string())).unwrap_or_default();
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
        position: (key, seq),
        conversation_id,
        emoji,
        created_at,
    };
    Ok(conn.tuples(query).await?.into_iter().map(reaction).collect())
}

/// Reads messages in log order with no visibility check, including those that have expired and those in dissolved
/// conversations.
pub async fn stored_messages(
    conn: &Conn,
    signer: &UrlSigner,
    positions: &[LogPosition],
) -> Result<Vec<Message>> {
    let mut rows = EventRow::read(conn, positions.to_vec()).await?;
    rows.sort_by_key(EventRow::position);
    rows.into_iter().map(|row| row.into_message(signer)).collect()
}

pub async fn not_yet_erased(conn: &Conn, positions: &[LogPosition]) -> Result<Vec<LogPosition>> {
    let query = sql!(
        "SELECT conversation_key, seq FROM events \
         WHERE (recalled_at IS NULL OR client_id IS NOT NULL) AND (conversation_key, seq) IN (..)"
    );
    conn.tuples(query.among(positions.to_vec())).await
}

pub async fn has_reacted(
    txn: &Txn,
    user: UserKey,
    OwnReaction { position, emoji, .. }: &OwnReaction,
) -> Result<bool> {
    Ok(reaction::Entity::find_by_id((position.0, position.1, user, emoji.clone())).one(txn).await?.is_some())
}
