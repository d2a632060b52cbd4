//! The queries that `push` needs for channels, whose events are read from the log instead of from timelines.

use std::collections::{BTreeMap, HashSet};

use sea_orm::{ColumnTrait, EntityTrait, FromQueryResult, QueryFilter, QuerySelect};
use serde::Deserialize;

use crate::{
    journal::{
        rows::{COLUMNS, EditedMessages, EventRow, JOIN_NAMES, MESSAGE, unpack_recipients},
        visibility::{IS_LIVE, JOIN_READER, MEMBER_SEES, stream_shows},
    },
    model::{
        ConversationId, ConversationKey, Event, EventType, Limit, Result, Seq, UrlSigner, UserKey, UserSeq,
    },
    platform::{Conn, select_among, sql},
    schema::conversation_head,
};

/// The head of a user's timeline and the last `seq` of each of their channels, read at one instant.
#[derive(Default)]
pub struct StreamPositions {
    pub head: UserSeq,
    pub channels: Vec<(ConversationKey, ConversationId, Seq)>,
}

impl StreamPositions {
    pub fn last_seqs(&self) -> BTreeMap<ConversationId, Seq> {
        self.channels.iter().map(|(_, id, last_seq)| (id.clone(), *last_seq)).collect()
    }
}

pub struct ChannelEvent {
    /// How far the log has been read with this event. For `history.imported`, that is the end of its batch.
    pub seq: Seq,
    pub event: Event,
    /// The users whose membership this event ends. They get it through their timelines.
    pub leavers: Vec<UserKey>,
    /// True if the event is about an earlier message, so being a member when it committed is not enough to see it.
    pub is_about_earlier_message: bool,
}

/// Which of a set of users may see each event that is about an earlier message.
#[derive(Default)]
pub struct ChannelVisibility {
    members: HashSet<UserKey>,
    hidden_from: HashSet<(Seq, UserKey)>,
}

impl ChannelVisibility {
    /// `None` for a user who was not asked about, or is not a member.
    pub fn shows(&self, seq: Seq, user: UserKey) -> Option<bool> {
        self.members.contains(&user).then(|| !self.hidden_from.contains(&(seq, user)))
    }
}

/// Reads the positions in one statement, so every join or leave is either reflected in `channels` or comes after `head`
/// in the timeline.
pub async fn stream_positions(conn: &Conn, user: UserKey) -> Result<StreamPositions> {
    let query = sql!(
        "SELECT t.head, m.conversation_key, c.conversation_id, h.last_seq FROM timeline_heads t \
         LEFT JOIN members m ON m.user_key = t.user_key AND m.in_channel = 1 AND {IS_LIVE} \
         LEFT JOIN conversations c ON c.conversation_key = m.conversation_key \
         LEFT JOIN conversation_heads h ON h.conversation_key = m.conversation_key WHERE t.user_key = ?",
        user
    );
    let rows: Vec<(UserSeq, Option<_>, Option<_>, Option<_>)> = conn.tuples(query).await?;
    Ok(StreamPositions {
        head: rows.first().map(|row| row.0).unwrap_or_default(),
        channels: rows
            .into_iter()
            .filter_map(|(_, key, id, last_seq)| Some((key?, id?, last_seq?)))
            .collect(),
    })
}

pub async fn last_seqs(
    conn: &Conn,
    conversations: Vec<ConversationKey>,
) -> Result<Vec<(ConversationKey, Seq)>> {
    let among = |keys| {
        conversation_head::Entity::find()
            .select_only()
            .columns([conversation_head::Column::ConversationKey, conversation_head::Column::LastSeq])
            .filter(conversation_head::Column::ConversationKey.is_in(keys))
            .into_tuple()
            .all(conn)
    };
    select_among(conversations, among).await
}

/// Reads a page of the channel's log after `after`. If there is a `reader`, events that they may not see now are
/// returned without their content. Imported messages are left out.
pub async fn channel_log(
    conn: &Conn,
    signer: &UrlSigner,
    reader: Option<UserKey>,
    channel: ConversationKey,
    after: Seq,
) -> Result<Vec<ChannelEvent>> {
    #[derive(FromQueryResult)]
    struct Row {
        #[sea_orm(nested)]
        event: EventRow,
        removed_key: Option<UserKey>,
        told: Option<Vec<u8>>,
        imported: Option<String>,
        visible: bool,
    }
    #[derive(Deserialize)]
    struct Imported {
        through_seq: Seq,
    }
    let visible = stream_shows("?");
    let index = conn.dialect().by_primary_key();
    let told =
        format!("CASE WHEN e.type = {} THEN e.recipients END", EventType::ConversationDissolved as i64);
    let imported = format!("CASE WHEN e.type = {} THEN e.data END", EventType::HistoryImported as i64);
    let query = sql!(
        "SELECT {COLUMNS}, e.removed_key, {told} AS told, {imported} AS imported, {visible} AS visible FROM events e {index} {JOIN_NAMES} {JOIN_READER} \
         WHERE e.conversation_key = ? AND e.seq > ? AND e.seq <= ? \
         AND (e.seq > c.imported_seq OR ABS(e.type) <> {MESSAGE}) ORDER BY e.seq",
        reader.unwrap_or(UserKey::SYSTEM),
        reader.unwrap_or(UserKey::SYSTEM),
        channel,
        after,
        after.0 + Limit::MAX.count(),
    );
    let rows: Vec<Row> = conn.rows(query).await?;
    let edited = EditedMessages::read(conn, rows.iter().map(|row| &row.event)).await?;
    let event = |Row { event, removed_key, told, imported, visible }| {
        let imported = imported.and_then(|json| serde_json::from_str::<Imported>(&json).ok());
        let is_about_earlier_message = event.message_seq.is_some_and(|message| message < event.seq);
        let told = told.and_then(|packed| unpack_recipients(&packed).ok()).unwrap_or_default();
        ChannelEvent {
            seq: imported.map_or(event.seq, |batch| batch.through_seq),
            event: event.into_shown_event(visible || reader.is_none(), &edited, signer),
            leavers: told.into_iter().map(|(user, _)| user).chain(removed_key).collect(),
            is_about_earlier_message,
        }
    };
    Ok(rows.into_iter().map(event).collect())
}

pub async fn channel_visibility(
    conn: &Conn,
    channel: ConversationKey,
    after: Seq,
    through: Seq,
    users: Vec<UserKey>,
) -> Result<ChannelVisibility> {
    // One statement returns both answers: a row for the last event shows that a user is a member, and there is another
    // row for each event that they may not see.
    let join = conn.dialect().join_in_order();
    let query = sql!(
        "SELECT m.user_key, e.seq, {MEMBER_SEES} FROM events e {join} members m ON m.conversation_key = e.conversation_key \
         WHERE e.conversation_key = ? AND e.seq > ? AND e.seq <= ? AND (e.seq = ? OR e.message_seq < e.seq) \
         AND (e.seq = ? OR NOT {MEMBER_SEES}) AND {IS_LIVE} AND m.user_key IN (..)",
        channel,
        after,
        through,
        through,
        through
    );
    let rows: Vec<(UserKey, Seq, bool)> = conn.tuples(query.among(users)).await?;
    Ok(ChannelVisibility {
        members: rows.iter().map(|(user, ..)| *user).collect(),
        hidden_from: rows.into_iter().filter(|(.., sees)| !sees).map(|(user, seq, _)| (seq, user)).collect(),
    })
}
