//! Events that only one user gets. They have a `user_seq` and no `seq`, and last as long as the timeline does.

use std::collections::{BTreeSet, HashMap};

use sea_orm::FromQueryResult;

use super::{
    Journal, Timelines,
    entries::PRIVATE,
    rows::{report_damage, stored_data},
    visibility::IS_LIVE,
};
use crate::{
    model::{
        ConversationId, ConversationKey, Event, EventData, EventRef, EventType, Result, Seq, Timestamp,
        UserId, UserKey, UserSeq,
    },
    outbox::{Destination, Staged},
    platform::{Conn, Txn, sql},
};

impl Journal {
    pub fn append_private(
        &self,
        txn: &Txn,
        mut timelines: Timelines,
        user: UserKey,
        conversation: ConversationKey,
        kind: EventType,
        data: serde_json::Value,
    ) -> Result<Staged> {
        self.outbox.features().require(kind.feature_level(), kind)?;
        let (at, commit) = (Timestamp::now(), self.outbox.next_commit_id());
        let user_seq = timelines.add(user, (conversation, PRIVATE));
        timelines.store(txn);
        let insert = sql!(
            "INSERT INTO private_events (user_key, user_seq, conversation_key, type, commit_id, created_at, data) \
             VALUES (?, ?, ?, ?, ?, ?, ?)",
            user,
            user_seq,
            conversation,
            kind,
            commit,
            at,
            data.to_string()
        );
        txn.defer(insert);
        let events = vec![EventRef::private(user, user_seq, at)];
        Ok(self.outbox.stage(txn, commit, &[Destination::Push], events, None))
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
        "SELECT p.user_key, p.user_seq, p.type AS kind, p.data, p.created_at, c.conversation_id, u.user_id, m.user_key AS `member` \
         FROM private_events p \
         LEFT JOIN conversations c ON c.conversation_key = p.conversation_key LEFT JOIN users u ON u.user_key = p.user_key \
         LEFT JOIN members m ON m.conversation_key = p.conversation_key AND m.user_key = p.user_key AND {IS_LIVE} \
         WHERE (p.user_key, p.user_seq) IN (..)"
    );
    let event = |row: Row| {
        let Row { user_key, user_seq, kind, conversation_id, created_at: at, .. } = row;
        let id = EventRef::private(user_key, user_seq, at);
        let is_visible = row.member.is_some() && kind != EventType::Unknown;
        let data =
            is_visible.then(|| stored_data(id, row.data).inspect_err(|error| report_damage(id, error)).ok());
        let data = data.flatten().unwrap_or(EventData::Invisible {});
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
        ((user_key, user_seq), event)
    };
    Ok(conn.rows(query.among(places)).await?.into_iter().map(event).collect())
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
    txn.insert("hidden_messages (user_key, conversation_key, seq)", rows, "");
    Ok(new)
}
