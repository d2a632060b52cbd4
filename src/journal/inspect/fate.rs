//! What has become of a message since its commit, for an operator who traces it. It reads no content.

use std::collections::HashMap;

use sea_orm::FromQueryResult;

use super::logged::LoggedEvent;
use crate::{
    journal::{
        expiry::{JOIN_EXPIRY, is_expired},
        rows::{MESSAGE, unpack_recipients},
        visibility::{IS_LIVE, MEMBER_SEES},
    },
    model::{
        CommitId, ConversationKey, Error, EventType, LogPosition, Result, Seq, StreamState, Timestamp,
        UserKey, UserSeq,
    },
    platform::{Conn, sql},
};

#[derive(FromQueryResult)]
pub struct MessageFate {
    pub created_at: Timestamp,
    commit_id: CommitId,
    pub actor_key: UserKey,
    recipients: Vec<u8>,
    pub conversation_name: Option<String>,
    /// Absent once the message has expired.
    pub recalled_at: Option<Timestamp>,
    pub is_expired: bool,
    pub silent: Option<bool>,
    pub stream_state: Option<StreamState>,
    stream_end: Option<Seq>,
    ended_at: Option<Timestamp>,
    end_commit: Option<CommitId>,
    pub is_imported: bool,
    /// Its conversation was a channel by then.
    pub in_channel: bool,
    pub dissolved_at: Option<Timestamp>,
}

impl MessageFate {
    /// Finds a message even if its content has been deleted.
    pub async fn read(conn: &Conn, (conversation, seq): LogPosition) -> Result<Self> {
        let is_expired = is_expired(conn.dialect());
        let query = sql!(
            "SELECT e.created_at, e.commit_id, e.actor_key, e.recipients, c.name AS conversation_name, e.recalled_at, e.silent, \
             {is_expired} AS is_expired, COALESCE(c.channel_since <= e.seq, 0) AS in_channel, c.dissolved_at, \
             e.seq <= c.imported_seq AS is_imported, e.stream_state, e.stream_end, x.created_at AS ended_at, x.commit_id AS end_commit \
             FROM events e {JOIN_EXPIRY} LEFT JOIN events x ON x.conversation_key = e.conversation_key AND x.seq = e.stream_end \
             WHERE e.conversation_key = ? AND e.seq = ? AND ABS(e.type) = {MESSAGE}",
            conversation,
            seq
        );
        let fate = conn.rows::<Self>(query).await?.pop().ok_or(Error::MessageNotFound)?;
        Ok(Self { recalled_at: fate.recalled_at.filter(|_| !fate.is_expired), ..fate })
    }

    pub fn event(&self, position: LogPosition) -> LoggedEvent {
        LoggedEvent { position, at: self.created_at, kind: EventType::MessageCreated, commit: self.commit_id }
    }

    /// The event that ended the message's stream.
    pub fn end_event(&self, conversation: ConversationKey) -> Option<LoggedEvent> {
        let position = (conversation, self.stream_end?);
        Some(LoggedEvent {
            position,
            at: self.ended_at?,
            kind: EventType::MessageEdited,
            commit: self.end_commit?,
        })
    }

    /// The timeline entries that were written for it. Empty in a channel, and once those entries have been deleted.
    pub fn recipients(&self) -> Result<Vec<(UserKey, UserSeq)>> {
        unpack_recipients(&self.recipients)
    }
}

/// How a present member stands to one message.
#[derive(FromQueryResult)]
pub struct MemberSight {
    user_key: UserKey,
    /// They have been a member since before it.
    pub was_member: bool,
    pub sees: bool,
    /// Their read mark has passed it since they joined.
    pub has_read: bool,
}

/// Leaves out those of `users` who are not members now.
pub async fn member_sights(
    conn: &Conn,
    (conversation, seq): LogPosition,
    users: Vec<UserKey>,
) -> Result<HashMap<UserKey, MemberSight>> {
    let query = sql!(
        "SELECT m.user_key, m.joined_seq < e.seq AS was_member, {MEMBER_SEES} AS sees, \
         (m.joined_seq < e.seq AND m.read_seq >= e.seq) AS has_read \
         FROM events e JOIN members m ON m.conversation_key = e.conversation_key \
         WHERE e.conversation_key = ? AND e.seq = ? AND {IS_LIVE} AND m.user_key IN (..)",
        conversation,
        seq
    );
    let sights: Vec<MemberSight> = conn.rows(query.among(users)).await?;
    Ok(sights.into_iter().map(|sight| (sight.user_key, sight)).collect())
}

/// When the user last left or was removed before this event, and whether they have also done so since.
pub async fn removals_around(
    conn: &Conn,
    (conversation, seq): LogPosition,
    user: UserKey,
) -> Result<(Option<Timestamp>, bool)> {
    let (index, removal) = (conn.dialect().by_index("events_by_type"), EventType::MemberRemoved as i64);
    let query = sql!(
        "SELECT MAX(CASE WHEN seq < ? THEN created_at END), MAX(seq) FROM events {index} \
         WHERE conversation_key = ? AND type = {removal} AND removed_key = ?",
        seq,
        conversation,
        user
    );
    let (before, last): (Option<Timestamp>, Option<Seq>) = conn.tuple(query).await?.unwrap_or_default();
    Ok((before, last > Some(seq)))
}
