//! Recalls many messages of one banned user with a single event, and takes them out of the history.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    content::{deletable_messages, delete_links},
    threads::{ShortenedThread, shorten_threads},
};
use crate::{
    journal::{
        expiry::{UNLISTED_MESSAGE, expired_among},
        write::{Change, Heads},
    },
    model::{ConversationKey, EventRef, EventType, LogPosition, Result, Seq, Timestamp, UserId, UserKey},
    platform::{Conn, Txn, sql},
};

/// The data of `messages.purged`. It names a range of messages, and lists only the threads that they touch.
#[derive(Serialize)]
struct PurgedData<'a> {
    user: &'a UserId,
    after_seq: Seq,
    through_seq: Seq,
    threads: Vec<ShortenedThread>,
    /// The purged messages that stay in the history, because they still have replies.
    kept: Vec<Seq>,
}

pub struct PurgedMessages {
    /// The caller must append it as the conversation's next event.
    pub change: Change,
    pub messages: Vec<EventRef>,
    pub with_files: Vec<LogPosition>,
}

/// The user's last `count` events up to this position, newest first. No index orders them, so this reads an index entry
/// for each of their events in the conversation.
pub async fn last_events_of(
    conn: &Conn,
    user: UserKey,
    (conversation, through): LogPosition,
    count: usize,
) -> Result<Vec<Seq>> {
    let index = conn.dialect().by_index("events_by_client_id");
    let query = sql!(
        "SELECT seq FROM events {index} WHERE actor_key = ? AND conversation_key = ? AND seq <= ? ORDER BY seq DESC LIMIT {count}",
        user,
        conversation,
        through
    );
    conn.tuples(query).await
}

/// Purges the messages among `events`, which must be all of the user's events in some range. Returns `None` if none is
/// left to purge.
///
/// A root that still has replies stays in the history as a recalled message, or its thread could not be found. So purge
/// from the newest message to the oldest.
pub async fn purge_messages(
    txn: &Txn,
    heads: &mut Heads,
    (conversation, user): (ConversationKey, &UserId),
    events: &[Seq],
) -> Result<Option<PurgedMessages>> {
    let positions = Vec::from_iter(events.iter().map(|seq| (conversation, *seq)));
    // Retention deletes an expired message without the lock, and counts it out of its thread.
    let expired = expired_among(txn, positions.clone()).await?;
    let found = deletable_messages(txn, positions).await?;
    let messages = Vec::from_iter(
        found.iter().filter(|message| message.is_listed && !expired.contains(&message.position())),
    );
    let Some((first, last)) = messages.first().zip(messages.last()) else { return Ok(None) };

    let mut lost_replies = BTreeMap::<LogPosition, i64>::new();
    for root in messages.iter().filter_map(|message| message.thread) {
        *lost_replies.entry((conversation, root)).or_default() += 1;
    }
    let threads = shorten_threads(txn, heads, &lost_replies).await?;
    let recall = sql!(
        "UPDATE events SET updated_seq = ?, recalled_at = COALESCE(recalled_at, ?), pinned = NULL, text = NULL, metadata = NULL, \
         mentions = NULL, attachments = NULL, forwarded_from = NULL, stream_state = NULL WHERE (conversation_key, seq) IN (..)",
        heads.next_seq(conversation),
        Timestamp::now()
    );
    txn.defer(recall.among(messages.iter().map(|message| message.position())));
    let (bare, kept): (Vec<_>, Vec<_>) = messages
        .iter()
        .copied()
        .partition(|root| root.reply_count <= lost_replies.get(&root.position()).copied().unwrap_or(0));
    let unlist = sql!("UPDATE events SET type = {UNLISTED_MESSAGE} WHERE (conversation_key, seq) IN (..)");
    txn.defer(unlist.among(bare.iter().map(|message| message.position())));
    delete_links(txn, &messages).await?;
    heads.unindex_senders(txn, messages.iter().map(|message| message.position()).collect()).await?;

    let threads = threads.into_iter().map(|(_, thread)| thread).collect();
    let kept = kept.iter().map(|root| root.seq).collect();
    let data = PurgedData { user, after_seq: Seq(first.seq.0 - 1), through_seq: last.seq, threads, kept };
    Ok(Some(PurgedMessages {
        change: Change::new(EventType::MessagesPurged, &data),
        messages: messages
            .iter()
            .map(|message| EventRef::Logged(message.position(), message.created_at))
            .collect(),
        with_files: messages
            .iter()
            .filter(|message| message.has_files)
            .map(|message| message.position())
            .collect(),
    }))
}
