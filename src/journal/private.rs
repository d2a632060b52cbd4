//! Events that only one user gets. They have a `user_seq` and no `seq`, and last as long as the timeline does.

use std::collections::{BTreeSet, HashMap};

use sea_orm::FromQueryResult;

use super::{Journal, append::TIMELINE, rows::stored_data};
use crate::{
    model::{
        ConversationId, ConversationKey, Error, Event, EventData, EventRef, EventType, Result, Seq,
        Timestamp, UserId, UserKey, UserSeq,
    },
    outbox::{Destination, Staged},
    platform::{Conn, Txn, sql},
};

/// A timeline that this transaction has locked. Every event in it so far has committed and no other can, so
/// what is counted now is what a client has after exactly those events.
pub struct Timeline {
    user: UserKey,
    head: UserSeq,
}

impl Timeline {
    /// The user must be a member of something, which is what gave them a timeline.
    pub async fn lock(txn: &Txn, user: UserKey) -> Result<Self> {
        let lock = txn.dialect().for_update();
        let head = txn.tuple(sql!("SELECT head FROM timeline_heads WHERE user_key = ? {lock}", user)).await?;
        Ok(Self { user, head: head.ok_or_else(|| Error::fault("a member has no timeline"))? })
    }
}

impl Journal {
    pub async fn append_private(
        &self,
        txn: &Txn,
        Timeline { user, head }: Timeline,
        conversation: ConversationKey,
        kind: EventType,
        data: serde_json::Value,
    ) -> Result<Staged> {
        let (user_seq, at, commit) = (head.plus(1), Timestamp::now(), self.outbox.next_commit_id());
        txn.execute(sql!("UPDATE timeline_heads SET head = ? WHERE user_key = ?", user_seq, user)).await?;
        txn.execute(sql!("INSERT INTO {TIMELINE} VALUES (?, ?, ?, 0, ?)", user, user_seq, conversation, at))
            .await?;
        let insert = sql!(
            "INSERT INTO private_events (user_key, user_seq, type, commit_id, data) VALUES (?, ?, ?, ?, ?)",
            user,
            user_seq,
            kind,
            commit,
            data.to_string()
        );
        txn.execute(insert).await?;
        self.outbox
            .stage(txn, commit, &[Destination::Push], vec![EventRef::private(user, user_seq, at)], None)
            .await
    }
}

/// Those that are still kept. One about a conversation that its user has left is blank.
pub(super) async fn read(
    conn: &Conn,
    places: Vec<(UserKey, UserSeq)>,
) -> Result<HashMap<(UserKey, UserSeq), Event>> {
    #[derive(FromQueryResult)]
    struct Row {
        user_key: UserKey,
        user_seq: UserSeq,
        kind: EventType,
        data: String,
        created_at: Timestamp,
        conversation_id: ConversationId,
        user_id: UserId,
        member: Option<UserKey>,
    }
    let query = sql!(
        "SELECT p.user_key, p.user_seq, p.type AS kind, p.data, t.created_at, c.conversation_id, u.user_id, m.user_key AS `member` \
         FROM private_events p JOIN timeline t ON t.user_key = p.user_key AND t.user_seq = p.user_seq \
         LEFT JOIN conversations c ON c.conversation_key = t.conversation_key LEFT JOIN users u ON u.user_key = p.user_key \
         LEFT JOIN members m ON m.conversation_key = t.conversation_key AND m.user_key = p.user_key \
         WHERE (p.user_key, p.user_seq) IN (..)"
    );
    let event = |row: Row| {
        let Row { user_key, user_seq, kind, conversation_id, created_at: at, .. } = row;
        let id = EventRef::private(user_key, user_seq, at);
        let data = if row.member.is_some() { stored_data(id, row.data)? } else { EventData::Invisible {} };
        let event = Event {
            id,
            kind,
            conversation_id,
            seq: None,
            user_seq: None,
            actor: Some(row.user_id),
            at,
            data,
            in_channel: false,
        };
        Ok(((user_key, user_seq), event))
    };
    conn.rows(query.among(places)).await?.into_iter().map(event).collect()
}

/// Hides messages from one user, and returns those that were not hidden before.
pub async fn hide(
    txn: &Txn,
    user: UserKey,
    conversation: ConversationKey,
    seqs: &BTreeSet<Seq>,
) -> Result<BTreeSet<Seq>> {
    let hidden = sql!(
        "SELECT seq FROM hidden_messages WHERE user_key = ? AND conversation_key = ? AND seq IN (..)",
        user,
        conversation
    );
    let new = seqs - &BTreeSet::from_iter(txn.tuples::<Seq>(hidden.among(seqs.iter().copied())).await?);
    let rows: Vec<_> = new.iter().map(|&seq| [user.into(), conversation.into(), seq.into()]).collect();
    txn.insert("hidden_messages (user_key, conversation_key, seq)", rows, "").await?;
    Ok(new)
}
