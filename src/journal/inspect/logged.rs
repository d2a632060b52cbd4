//! Reads logs for an operator: the positions and times of events, and never their content.

use std::collections::{BTreeSet, HashMap};

use sea_orm::{ColumnTrait, EntityTrait, FromQueryResult, QueryFilter, QueryOrder, QuerySelect};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    journal::rows::unpack_recipients,
    model::{
        CommitId, ConversationId, ConversationKey, Error, EventRef, EventType, LogPosition, Result, Seq,
        Timestamp, UserKey, UserSeq,
    },
    platform::{Conn, sql},
    schema::{conversation_head, event},
};

/// How many conversation keys one call of [`next_active`] scans.
const CONVERSATIONS_PER_SCAN: i64 = 4096;

/// An event, and the transaction that wrote it.
pub struct LoggedEvent {
    pub position: LogPosition,
    pub at: Timestamp,
    pub kind: EventType,
    pub commit: CommitId,
}

impl LoggedEvent {
    pub fn id(&self) -> EventRef {
        EventRef::Logged(self.position, self.at)
    }
}

/// What an event is, without its content.
#[derive(Clone, Serialize, ToSchema, FromQueryResult)]
pub struct EventSummary {
    #[serde(skip)]
    conversation_key: ConversationKey,
    conversation_id: ConversationId,
    seq: Seq,
    #[serde(rename = "type")]
    #[schema(value_type = String)]
    kind: EventType,
    /// The message that it is, or is about.
    message_seq: Option<Seq>,
}

/// The result of [`next_active`].
pub enum NextActive {
    /// This conversation is active, and all its events since the given time come after this `seq`.
    Active(ConversationKey, Seq),
    /// No conversation up to this key is active.
    Passed(ConversationKey),
    End,
}

/// The first `count` events past `after`, up to and including `through`.
pub async fn logged_events(
    conn: &Conn,
    conversation: ConversationKey,
    after: Seq,
    through: Seq,
    count: usize,
) -> Result<Vec<LoggedEvent>> {
    let events = event::Entity::find()
        .select_only()
        .columns([event::Column::Seq, event::Column::CreatedAt, event::Column::Kind, event::Column::CommitId])
        .filter(event::Column::ConversationKey.eq(conversation))
        .filter(event::Column::Seq.gt(after))
        .filter(event::Column::Seq.lte(through.0.min(after.0.saturating_add(count as i64))))
        .order_by_asc(event::Column::Seq);
    let logged = |(seq, at, kind, commit)| LoggedEvent { position: (conversation, seq), at, kind, commit };
    Ok(events.into_tuple().all(conn).await?.into_iter().map(logged).collect())
}

/// Returns a message's event and the timeline entries that were written for it.
pub async fn committed_message(
    conn: &Conn,
    conversation: ConversationKey,
    seq: Seq,
) -> Result<(LoggedEvent, Vec<(UserKey, UserSeq)>)> {
    let message = event::Entity::find_by_id((conversation, seq))
        .select_only()
        .columns([event::Column::CreatedAt, event::Column::CommitId, event::Column::Recipients])
        .filter(event::Column::Kind.eq(EventType::MessageCreated));
    let (at, commit, recipients): (_, _, Vec<u8>) =
        message.into_tuple().one(conn).await?.ok_or(Error::MessageNotFound)?;
    let logged = LoggedEvent { position: (conversation, seq), at, kind: EventType::MessageCreated, commit };
    Ok((logged, unpack_recipients(&recipients)?))
}

pub async fn event_summaries(
    conn: &Conn,
    events: BTreeSet<LogPosition>,
) -> Result<HashMap<LogPosition, EventSummary>> {
    let query = sql!(
        "SELECT e.conversation_key, c.conversation_id, e.seq, ABS(e.type) AS kind, e.message_seq FROM events e \
         LEFT JOIN conversations c ON c.conversation_key = e.conversation_key WHERE (e.conversation_key, e.seq) IN (..)"
    );
    let rows: Vec<EventSummary> = conn.rows(query.among(events)).await?;
    Ok(rows.into_iter().map(|row| ((row.conversation_key, row.seq), row)).collect())
}

/// The `seq` of the conversation's latest event.
pub async fn last_seq(conn: &Conn, conversation: ConversationKey) -> Result<Seq> {
    let head = conversation_head::Entity::find_by_id(conversation).one(conn).await?;
    Ok(head.map(|head| head.last_seq).unwrap_or_default())
}

/// Scans a bounded range of keys after `after` for a conversation that has had an event since `since`.
///
/// There is no index on time, because it would slow every send. Times rise with `seq`, so a binary search finds the
/// position in the log instead.
pub async fn next_active(conn: &Conn, after: ConversationKey, since: Timestamp) -> Result<NextActive> {
    let through = ConversationKey(after.0.saturating_add(CONVERSATIONS_PER_SCAN));
    let active = sql!(
        "SELECT h.conversation_key, h.last_seq FROM conversation_heads h WHERE h.conversation_key > ? AND h.conversation_key <= ? \
         AND (SELECT e.created_at FROM events e WHERE e.conversation_key = h.conversation_key AND e.seq = h.last_seq) >= ? \
         ORDER BY h.conversation_key LIMIT 1",
        after,
        through,
        since
    );
    let Some((key, last_seq)) = conn.tuple::<(ConversationKey, i64)>(active).await? else {
        let next = conversation_head::Entity::find()
            .filter(conversation_head::Column::ConversationKey.gt(through))
            .order_by_asc(conversation_head::Column::ConversationKey);
        let next = next.one(conn).await?.map(|head| head.conversation_key.0);
        return Ok(next.map_or(NextActive::End, |key| NextActive::Passed(ConversationKey(key - 1))));
    };
    let mut before = 0;
    let mut within = last_seq;
    // Stop within 64 events: reading those costs less than the last few steps of the search would.
    while within - before > 64 {
        let middle = before.midpoint(within);
        let event = logged_events(conn, key, Seq(middle - 1), Seq(middle), 1).await?;
        if event.first().is_some_and(|event| event.at < since) { before = middle } else { within = middle }
    }
    Ok(NextActive::Active(key, Seq(before)))
}
