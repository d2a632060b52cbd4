//! Takes a user who is being erased out of every conversation.

use super::{Membership, members::take_out};
use crate::{
    model::{ConversationId, Result, User, UserKey},
    outbox::Staged,
    platform::{Txn, sql},
};

impl Membership {
    /// Leaves one conversation. False if there was none left.
    pub async fn leave_next(&self, user: &User) -> Result<bool> {
        let next = sql!(
            "SELECT c.conversation_id FROM members m LEFT JOIN conversations c ON c.conversation_key = m.conversation_key \
             WHERE m.user_key = ? LIMIT 1",
            user.key
        );
        let Some(id) = self.database.tuple::<ConversationId>(next).await? else { return Ok(false) };
        self.edit_for_erasure(&id, std::slice::from_ref(user), |editing| async move {
            let Some(standing) = editing.members.standing(user.key) else { return Ok(Staged::default()) };
            if editing.members.is_dissolved() {
                let leftover = sql!(
                    "DELETE FROM members WHERE conversation_key = ? AND user_key = ?",
                    editing.members.key,
                    user.key
                );
                return editing.txn.execute(leftover).await.map(|_| Staged::default());
            }
            // The other keeps a direct conversation, and the two ids may start a new one.
            let unpair = sql!(
                "UPDATE conversations SET pair_low = NULL, pair_high = NULL WHERE conversation_key = ?",
                editing.members.key
            );
            editing.txn.defer(unpair);
            take_out(editing, user, standing).await
        })
        .await?;
        Ok(true)
    }

    /// What outlives a membership. Others' blocks of the user are theirs, and stay.
    pub async fn erase_own(&self, user: UserKey) -> Result<()> {
        self.database.delete_rows_of(user, "blocks", "blocked_key").await?;
        self.database.delete_rows_of(user, "cleared_histories", "conversation_key").await?;
        self.database.delete_rows_of(user, "kept_silences", "conversation_key").await?;
        let forget = |txn: Txn| async move {
            txn.execute(sql!(
                "UPDATE conversations SET client_id = NULL WHERE creator_key = ? AND client_id IS NOT NULL",
                user
            ))
            .await
        };
        self.database.transaction(forget).await.map(drop)
    }
}
