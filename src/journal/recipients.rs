//! Reads and prunes each event's list of recipients, which is needed only while their timelines retain the event.
//!
//! The list is packed into the event's row, so a retried job can read it back without a second index on timelines,
//! which would slow every send. The cost is a daily pass that empties the lists that are older than timeline retention.
//! That pass first saves on each member's row the last event that they acknowledged, so receipts survive.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, sea_query::Expr};

use super::rows::unpack_recipients;
use crate::{
    model::{ConversationKey, LogPosition, Result, Seq, TimelinePosition, Timestamp, UserKey, UserSeq},
    platform::{Conn, Txn, pack, sql},
    schema::{conversation, event},
};

/// How many conversations one call of [`overdue_conversations`] scans.
const CONVERSATIONS_PER_SCAN: i64 = 1024;
const EVENTS_PER_STEP: i64 = 128;

/// A conversation's next events whose recipients are to be pruned.
pub struct OverdueEvents {
    pub conversation: ConversationKey,
    after: Seq,
    pub through: Seq,
    /// Each recipient of each event, in order of the events.
    pub entries: Vec<(Seq, UserKey, UserSeq)>,
}

/// Scans the next conversations after `after`, and returns those whose first unpruned event is older than `cutoff`,
/// each with its `pruned_seq`. Also returns the key to continue from. Returns `None` at the end.
pub async fn overdue_conversations(
    conn: &Conn,
    after: ConversationKey,
    cutoff: Timestamp,
) -> Result<Option<(Vec<LogPosition>, ConversationKey)>> {
    let query = sql!(
        "SELECT c.conversation_key, c.pruned_seq, e.created_at FROM conversations c \
         LEFT JOIN events e ON e.conversation_key = c.conversation_key AND e.seq = c.pruned_seq + 1 \
         WHERE c.conversation_key > ? ORDER BY c.conversation_key LIMIT {CONVERSATIONS_PER_SCAN}",
        after
    );
    let rows: Vec<(ConversationKey, Seq, Option<Timestamp>)> = conn.tuples(query).await?;
    let overdue = rows.iter().filter(|(.., at)| at.is_some_and(|at| at < cutoff));
    Ok(rows.last().map(|last| (overdue.map(|&(key, pruned, _)| (key, pruned)).collect(), last.0)))
}

/// Returns the next events after this position that are older than `cutoff`, or `None` if there are none.
pub async fn overdue_events(
    conn: &Conn,
    (conversation, after): LogPosition,
    cutoff: Timestamp,
) -> Result<Option<OverdueEvents>> {
    let index = conn.dialect().by_primary_key();
    let query = sql!(
        "SELECT seq, created_at, recipients FROM events {index} WHERE conversation_key = ? AND seq > ? \
         ORDER BY seq LIMIT {EVENTS_PER_STEP}",
        conversation,
        after
    );
    let rows: Vec<(Seq, Timestamp, Vec<u8>)> = conn.tuples(query).await?;
    let mut overdue = OverdueEvents { conversation, after, through: after, entries: Vec::new() };
    for (seq, _, packed) in rows.into_iter().take_while(|(_, at, _)| *at < cutoff) {
        // A damaged list is pruned like any other.
        let recipients = unpack_recipients(&packed).unwrap_or_default();
        overdue.entries.extend(recipients.into_iter().map(|(user, user_seq)| (seq, user, user_seq)));
        overdue.through = seq;
    }
    Ok((overdue.through > after).then_some(overdue))
}

/// Empties the events' recipient lists and advances the conversation's `pruned_seq`. Safe to repeat.
pub fn prune_recipients(txn: &Txn, &OverdueEvents { conversation, after, through, .. }: &OverdueEvents) {
    let index = txn.dialect().by_primary_key();
    let nobody = pack::<TimelinePosition>([]);
    txn.defer(sql!(
        "UPDATE events {index} SET recipients = ? WHERE conversation_key = ? AND seq > ? AND seq <= ? AND recipients <> ?",
        nobody.clone(),
        conversation,
        after,
        through,
        nobody
    ));
    txn.defer(
        conversation::Entity::update_many()
            .col_expr(conversation::Column::PrunedSeq, Expr::value(through))
            .filter(conversation::Column::ConversationKey.eq(conversation))
            .filter(conversation::Column::PrunedSeq.lt(through)),
    );
}

/// Returns the event's recipients. The result is empty if the list has been pruned or is damaged.
pub async fn recipients_of(conn: &Conn, (conversation, seq): LogPosition) -> Result<Vec<UserKey>> {
    let recipients =
        event::Entity::find_by_id((conversation, seq)).select_only().column(event::Column::Recipients);
    let (packed,): (Vec<u8>,) = recipients.into_tuple().one(conn).await?.unwrap_or_default();
    Ok(unpack_recipients(&packed).unwrap_or_default().into_iter().map(|(user, _)| user).collect())
}
