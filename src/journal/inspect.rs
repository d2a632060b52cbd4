//! The log as an operator reads it: where and when events are, and never what they say.

use super::{
    Journal,
    rows::{MESSAGE, unpack_recipients},
};
use crate::{
    model::{
        CommitId, ConversationKey, Error, EventRef, EventType, Result, Seq, Timestamp, UserKey, UserSeq,
    },
    platform::sql,
};

/// Keys that one look for an active conversation covers.
const CONVERSATIONS_PER_SCAN: i64 = 4096;

/// An event, and the transaction that wrote it.
pub struct Logged {
    pub id: EventRef,
    pub kind: EventType,
    pub commit: CommitId,
}

/// What [`Journal::next_active`] came to.
pub enum Onward {
    /// Its events from that time on all lie past this `seq`.
    Active(ConversationKey, Seq),
    /// None up to this key is active.
    Passed(ConversationKey),
    End,
}

impl Journal {
    /// The first `count` events past `after`, up to and including `through`.
    pub async fn logged(
        &self,
        conversation: ConversationKey,
        after: Seq,
        through: Seq,
        count: usize,
    ) -> Result<Vec<Logged>> {
        let query = sql!(
            "SELECT seq, created_at, type, commit_id FROM events WHERE conversation_key = ? AND seq > ? AND seq <= ? ORDER BY seq",
            conversation,
            after,
            through.0.min(after.0.saturating_add(count as i64))
        );
        let logged =
            |(seq, at, kind, commit)| Logged { id: EventRef { conversation, seq, at }, kind, commit };
        Ok(self.database.tuples(query).await?.into_iter().map(logged).collect())
    }

    /// A message, and the timelines that it went into.
    pub async fn committed(
        &self,
        conversation: ConversationKey,
        seq: Seq,
    ) -> Result<(Logged, Vec<(UserKey, UserSeq)>)> {
        let query = sql!(
            "SELECT created_at, commit_id, recipients FROM events WHERE conversation_key = ? AND seq = ? AND type = {MESSAGE}",
            conversation,
            seq
        );
        let (at, commit, recipients): (_, _, Vec<u8>) =
            self.database.tuple(query).await?.ok_or(Error::MessageNotFound)?;
        let logged =
            Logged { id: EventRef { conversation, seq, at }, kind: EventType::MessageCreated, commit };
        Ok((logged, unpack_recipients(&recipients)?))
    }

    /// Looks a bounded way past `after` for a conversation with an event since `since`.
    ///
    /// An index on time would tax every send. But times rise with `seq`, so a log can be bisected.
    pub async fn next_active(&self, after: ConversationKey, since: Timestamp) -> Result<Onward> {
        let through = ConversationKey(after.0.saturating_add(CONVERSATIONS_PER_SCAN));
        let active = sql!(
            "SELECT h.conversation_key, h.last_seq FROM conversation_heads h WHERE h.conversation_key > ? AND h.conversation_key <= ? \
             AND (SELECT e.created_at FROM events e WHERE e.conversation_key = h.conversation_key AND e.seq = h.last_seq) >= ? \
             ORDER BY h.conversation_key LIMIT 1",
            after,
            through,
            since
        );
        let Some((key, last_seq)) = self.database.tuple::<(ConversationKey, i64)>(active).await? else {
            let next = sql!(
                "SELECT MIN(conversation_key) FROM conversation_heads WHERE conversation_key > ?",
                through
            );
            let next = self.database.tuple::<Option<i64>>(next).await?.flatten();
            return Ok(next.map_or(Onward::End, |key| Onward::Passed(ConversationKey(key - 1))));
        };
        let (mut before, mut within) = (0, last_seq);
        // Reading on from a little too early costs less than the last few halvings would.
        while within - before > 64 {
            let middle = before.midpoint(within);
            let event = self.logged(key, Seq(middle - 1), Seq(middle), 1).await?;
            if event.first().is_some_and(|event| event.id.at < since) {
                before = middle
            } else {
                within = middle
            }
        }
        Ok(Onward::Active(key, Seq(before)))
    }
}
