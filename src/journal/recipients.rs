//! Each event's list of recipients. It is needed only while their timelines hold the event, and is then pruned.

use super::{Journal, Place, rows::unpack_recipients};
use crate::{
    model::{ConversationKey, Result, Seq, Timestamp, UserKey, UserSeq},
    platform::{Conn, Txn, pack, sql},
};

/// Keys that one look for overdue conversations covers.
const CONVERSATIONS_PER_SCAN: i64 = 1024;
const EVENTS_PER_STEP: i64 = 128;

/// A conversation's next events whose recipients are to be pruned.
pub struct Overdue {
    pub conversation: ConversationKey,
    after: Seq,
    pub through: Seq,
    /// Each recipient of each event, in order of the events.
    pub entries: Vec<(Seq, UserKey, UserSeq)>,
}

impl Journal {
    /// Among the next conversations past `after`, those whose first unpruned event is older than `cutoff`, each with
    /// how far it is pruned. Also returns where to go on, or `None` at the end.
    pub async fn overdue_conversations(
        &self,
        after: ConversationKey,
        cutoff: Timestamp,
    ) -> Result<Option<(Vec<Place>, ConversationKey)>> {
        let query = sql!(
            "SELECT c.conversation_key, c.pruned_seq, e.created_at FROM conversations c \
             LEFT JOIN events e ON e.conversation_key = c.conversation_key AND e.seq = c.pruned_seq + 1 \
             WHERE c.conversation_key > ? ORDER BY c.conversation_key LIMIT {CONVERSATIONS_PER_SCAN}",
            after
        );
        let rows: Vec<(ConversationKey, Seq, Option<Timestamp>)> = self.database.tuples(query).await?;
        let overdue = rows.iter().filter(|(.., at)| at.is_some_and(|at| at < cutoff));
        Ok(rows.last().map(|last| (overdue.map(|&(key, pruned, _)| (key, pruned)).collect(), last.0)))
    }

    /// The next events past this place that are older than `cutoff`. `None` if there are none.
    pub async fn overdue(&self, (conversation, after): Place, cutoff: Timestamp) -> Result<Option<Overdue>> {
        let index = self.database.dialect().by_primary_key();
        let query = sql!(
            "SELECT seq, created_at, recipients FROM events {index} WHERE conversation_key = ? AND seq > ? \
             ORDER BY seq LIMIT {EVENTS_PER_STEP}",
            conversation,
            after
        );
        let rows: Vec<(Seq, Timestamp, Vec<u8>)> = self.database.tuples(query).await?;
        let mut overdue = Overdue { conversation, after, through: after, entries: Vec::new() };
        for (seq, _, packed) in rows.into_iter().take_while(|(_, at, _)| *at < cutoff) {
            // A list that is damaged goes like any other.
            let recipients = unpack_recipients(&packed).unwrap_or_default();
            overdue.entries.extend(recipients.into_iter().map(|(user, user_seq)| (seq, user, user_seq)));
            overdue.through = seq;
        }
        Ok((overdue.through > after).then_some(overdue))
    }
}

/// Safe to repeat.
pub fn prune_recipients(txn: &Txn, &Overdue { conversation, after, through, .. }: &Overdue) {
    let (index, nobody) = (txn.dialect().by_primary_key(), pack::<(i64, i64)>([]));
    txn.defer(sql!(
        "UPDATE events {index} SET recipients = ? WHERE conversation_key = ? AND seq > ? AND seq <= ? AND recipients <> ?",
        nobody.clone(),
        conversation,
        after,
        through,
        nobody
    ));
    txn.defer(sql!(
        "UPDATE conversations SET pruned_seq = ? WHERE conversation_key = ? AND pruned_seq < ?",
        through,
        conversation,
        through
    ));
}

/// Empty once they are pruned, or if the list is damaged.
pub async fn recipients_of(conn: &Conn, (conversation, seq): Place) -> Result<Vec<UserKey>> {
    let query =
        sql!("SELECT recipients FROM events WHERE conversation_key = ? AND seq = ?", conversation, seq);
    let (packed,): (Vec<u8>,) = conn.tuple(query).await?.unwrap_or_default();
    Ok(unpack_recipients(&packed).unwrap_or_default().into_iter().map(|(user, _)| user).collect())
}
