//! A silence outlives its member's row, so that leaving and being added again does not lift it.

use std::collections::HashMap;

use sea_orm::FromQueryResult;
use serde::Serialize;

use super::Membership;
use crate::{
    model::{ConversationId, ConversationKey, Cursor, Limit, Page, Result, Timestamp, UserKey},
    platform::{Txn, sql},
};

const SILENCES_PER_DELETE: usize = 256;

/// A silence in a conversation that its user has left.
#[derive(Serialize, FromQueryResult)]
pub struct KeptSilence {
    #[serde(skip)]
    conversation_key: ConversationKey,
    conversation_id: ConversationId,
    silenced_until: Timestamp,
}

impl Membership {
    pub async fn kept_silences(&self, user: UserKey, cursor: Option<&Cursor>) -> Result<Page<KeptSilence>> {
        let query = sql!(
            "SELECT s.conversation_key, c.conversation_id, s.silenced_until FROM kept_silences s \
             LEFT JOIN conversations c ON c.conversation_key = s.conversation_key \
             WHERE s.user_key = ? AND s.conversation_key > ? ORDER BY s.conversation_key LIMIT ?",
            user,
            Cursor::position::<i64>(cursor)?.unwrap_or(0),
            Limit::MAX.probe()
        );
        let position = |silence: &KeptSilence| silence.conversation_key.0;
        Ok(Page::from_probe(self.database.rows(query).await?, Limit::MAX, position, |silence| silence))
    }

    /// Deletes those that have ended.
    pub async fn prune_silences(&self) -> Result<()> {
        let now = Timestamp::now();
        loop {
            let ended = sql!(
                "SELECT user_key, conversation_key FROM kept_silences WHERE silenced_until <= ? LIMIT {SILENCES_PER_DELETE}",
                now
            );
            let ended = &self.database.tuples::<(UserKey, ConversationKey)>(ended).await?;
            if ended.is_empty() {
                return Ok(());
            }
            let delete = |txn: Txn| async move {
                let delete = sql!(
                    "DELETE FROM kept_silences WHERE silenced_until <= ? AND (user_key, conversation_key) IN (..)",
                    now
                );
                txn.execute(delete.among(ended.clone())).await
            };
            self.database.transaction(delete).await?;
        }
    }
}

/// For a member who leaves.
pub(super) fn keep_silence(
    txn: &Txn,
    conversation: ConversationKey,
    user: UserKey,
    until: Option<Timestamp>,
) {
    txn.defer(sql!(
        "DELETE FROM kept_silences WHERE user_key = ? AND conversation_key = ?",
        user,
        conversation
    ));
    let running = until.filter(|until| *until > Timestamp::now());
    let row = running.map(|until| [user.into(), conversation.into(), until.into()]);
    txn.insert("kept_silences (user_key, conversation_key, silenced_until)", row, "");
}

/// For users who join. Their member rows take over the silences that are still running.
pub(super) async fn take_silences(
    txn: &Txn,
    conversation: ConversationKey,
    users: &[UserKey],
) -> Result<HashMap<UserKey, Timestamp>> {
    const THEIRS: &str = "FROM kept_silences WHERE conversation_key = ? AND user_key IN (..)";
    let kept = sql!("SELECT user_key, silenced_until {THEIRS}", conversation).among(users.to_vec());
    let kept: Vec<(UserKey, Timestamp)> = txn.tuples(kept).await?;
    txn.defer(sql!("DELETE {THEIRS}", conversation).among(kept.iter().map(|(user, _)| *user)));
    Ok(kept.into_iter().filter(|(_, until)| *until > Timestamp::now()).collect())
}
