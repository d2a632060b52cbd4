//! Takes back what an erased user sent. Each change is an event, so clients and webhooks drop their copies too.

use super::Messages;
use crate::{
    files::release,
    journal::{Amendment, OwnReaction, Place, forget_requests, has_reacted, not_yet_erased, stored_messages},
    model::{Error, Result, Seq, UserKey},
    outbox::Staged,
};

/// Timeline entries in one transaction, so that a send never waits long behind it.
const ENTRIES_PER_COMMIT: usize = 2048;
const RECALLS_PER_COMMIT: usize = 32;

impl Messages {
    /// The messages must be of one conversation. Safe to repeat.
    pub async fn erase_messages(&self, places: &[Place]) -> Result<()> {
        let mut places = &not_yet_erased(&self.database, places).await?[..];
        let Some(&(conversation, _)) = places.first() else { return Ok(()) };
        let id = self
            .membership
            .ids_of([conversation].into())
            .await?
            .remove(&conversation)
            .ok_or(Error::ConversationNotFound)?;
        while !places.is_empty() {
            let members = self.membership.size_hint(&id).unwrap_or(ENTRIES_PER_COMMIT);
            let count = (ENTRIES_PER_COMMIT / members.max(1)).clamp(1, RECALLS_PER_COMMIT);
            let some;
            (some, places) = places.split_at(count.min(places.len()));
            self.membership
                .edit_for_erasure(&id, &[], |editing| async move {
                    let (txn, first, mut recalls) =
                        (&editing.txn, editing.heads.next_seq(conversation), Vec::new());
                    forget_requests(txn, some);
                    let mut messages = stored_messages(txn, some).await?;
                    messages.retain(|message| message.recalled_at.is_none());
                    for (seq, message) in (first.0..).zip(&messages) {
                        release(txn, message);
                        recalls.push(Amendment::Recall.apply(txn, conversation, message, Seq(seq)).await?);
                    }
                    editing.record_all(recalls, &[]).await
                })
                .await?;
        }
        Ok(())
    }

    /// Safe to repeat.
    pub async fn erase_reaction(&self, user: UserKey, reaction: &OwnReaction) -> Result<()> {
        let (conversation, _) = reaction.place;
        self.membership
            .edit_for_erasure(&reaction.conversation_id, &[], |editing| async move {
                let txn = &editing.txn;
                if !has_reacted(txn, user, reaction).await? {
                    return Ok(Staged::default());
                }
                let message =
                    stored_messages(txn, &[reaction.place]).await?.pop().ok_or(Error::MessageNotFound)?;
                let removal = Amendment::React { user, emoji: &reaction.emoji, add: false };
                let change =
                    removal.apply(txn, conversation, &message, editing.heads.next_seq(conversation)).await?;
                editing.record(change, &[]).await
            })
            .await
    }
}
