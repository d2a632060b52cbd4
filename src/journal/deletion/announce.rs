//! Makes an expiry final, and builds the `history.expired` event that tells devices of it.
//!
//! Both happen under the conversation's lock. So from this commit on no writer can change those messages, and their
//! content can be deleted without the lock.

use std::collections::{BTreeMap, BTreeSet};

use sea_orm::EntityTrait;
use serde::Serialize;

use super::threads::{ShortenedThread, shorten_threads};
use crate::{
    journal::{
        expiry::{AGES_FROM, IS_DELETED},
        rows::MESSAGE,
        write::{Change, Heads},
    },
    model::{ConversationKey, EventType, LogPosition, Result, Seq, Timestamp},
    platform::{Conn, Txn, sql},
    schema::conversation,
};

const EVENTS_PER_SCAN: i64 = 10_000;

/// The data of `history.expired`.
#[derive(Default, Serialize)]
struct ExpiredData {
    /// Every message up to here has expired, and so have those in `seqs`.
    through_seq: Seq,
    seqs: Vec<Seq>,
    threads: Vec<ShortenedThread>,
}

/// Expires these messages, whose time to live has ended. Returns the event for each conversation that needs one, which
/// the caller must append as that conversation's next.
pub async fn expire_each(
    txn: &Txn,
    heads: &mut Heads,
    messages: Vec<LogPosition>,
) -> Result<Vec<(ConversationKey, Change)>> {
    note_expiry(txn, messages.iter().map(|(conversation, _)| *conversation).collect());
    // A purged reply has left its thread already.
    let known = sql!(
        "SELECT e.conversation_key, e.seq, CASE WHEN e.type > 0 THEN e.thread END, c.expired_seq FROM events e \
         LEFT JOIN conversations c ON c.conversation_key = e.conversation_key \
         WHERE e.seq > c.expired_seq AND c.dissolved_at IS NULL AND (e.conversation_key, e.seq) IN (..)"
    );
    let mut known: Vec<(ConversationKey, Seq, Option<Seq>, Seq)> = txn.tuples(known.among(messages)).await?;
    known.sort_unstable();
    let mut events = BTreeMap::<_, ExpiredData>::new();
    let mut lost_replies = BTreeMap::<LogPosition, i64>::new();
    for &(conversation, seq, thread, through_seq) in &known {
        events
            .entry(conversation)
            .or_insert_with(|| ExpiredData { through_seq, ..Default::default() })
            .seqs
            .push(seq);
        thread.into_iter().for_each(|root| *lost_replies.entry((conversation, root)).or_default() += 1);
    }
    heads
        .unindex_senders(txn, known.iter().map(|&(conversation, seq, ..)| (conversation, seq)).collect())
        .await?;
    for (conversation, thread) in shorten_threads(txn, heads, &lost_replies).await? {
        events.entry(conversation).or_default().threads.push(thread);
    }
    Ok(events.into_iter().map(|(key, data)| (key, Change::new(EventType::HistoryExpired, &data))).collect())
}

/// Expires every message up to this position, and lists their content for deletion. `is_purge` deletes the
/// conversation's past names and metadata too. Returns the event to append, unless no message was left to expire.
pub async fn expire_through(
    txn: &Txn,
    (key, through_seq): LogPosition,
    is_purge: bool,
) -> Result<Option<Change>> {
    let expired_seq =
        conversation::Entity::find_by_id(key).one(txn).await?.map(|row| row.expired_seq).unwrap_or_default();
    if through_seq <= expired_seq && !is_purge {
        return Ok(None);
    }
    txn.defer(sql!("UPDATE conversations SET expired_seq = ? WHERE conversation_key = ?", through_seq, key));
    let index = txn.dialect().by_primary_key();
    let any_message = sql!(
        "SELECT seq FROM events {index} WHERE conversation_key = ? AND seq > ? AND seq <= ? \
         AND ABS(type) = {MESSAGE} AND NOT {IS_DELETED} LIMIT 1",
        key,
        expired_seq,
        through_seq
    );
    if !is_purge && txn.tuple::<Seq>(any_message).await?.is_none() {
        return Ok(None);
    }
    note_expiry(txn, [key].into());
    let (after_seq, restart) =
        if is_purge { (Seq(0), ", after_seq = 0, is_purge = 1") } else { (expired_seq, "") };
    txn.defer_rows(
        "deletions (conversation_key, after_seq, through_seq, is_purge, created_at)",
        [[key.into(), after_seq.into(), through_seq.into(), is_purge.into(), Timestamp::now().into()]],
        &txn.dialect().on_conflict(&format!("through_seq = new(through_seq){restart}")),
    );
    Ok(Some(Change::new(EventType::HistoryExpired, &ExpiredData { through_seq, ..Default::default() })))
}

fn note_expiry(txn: &Txn, conversations: BTreeSet<ConversationKey>) {
    let note = sql!(
        "UPDATE conversation_heads SET has_expired = 1 WHERE has_expired = 0 AND conversation_key IN (..)"
    );
    txn.defer(note.among(conversations));
}

/// Follows the log from this position for as long as its events are no later than `cutoff`, and returns the last such
/// event. It stops at the first later one, so nothing expires early even if replicas' clocks disagreed.
pub async fn last_event_before(
    conn: &Conn,
    (conversation, mut last): LogPosition,
    cutoff: Timestamp,
) -> Result<Seq> {
    let index = conn.dialect().by_primary_key();
    loop {
        let stop = sql!(
            "SELECT e.seq, {AGES_FROM} FROM events e {index} LEFT JOIN conversation_heads h ON h.conversation_key = e.conversation_key \
             LEFT JOIN conversations c ON c.conversation_key = e.conversation_key \
             WHERE e.conversation_key = ? AND e.seq > ? AND ({AGES_FROM} > ? OR e.seq >= ? OR e.seq = h.last_seq) ORDER BY e.seq LIMIT 1",
            conversation,
            last,
            cutoff,
            last.0 + EVENTS_PER_SCAN
        );
        match conn.tuple::<(Seq, Timestamp)>(stop).await? {
            Some((seq, at)) if at > cutoff => return Ok(Seq(seq.0 - 1)),
            Some((seq, _)) if seq.0 >= last.0 + EVENTS_PER_SCAN => last = seq,
            end => return Ok(end.map_or(last, |(seq, _)| seq)),
        }
    }
}
