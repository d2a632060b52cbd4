//! Recalls an erased user's messages and removes their reactions. Each change is an event, so clients and webhook
//! consumers can delete their copies too.

use std::sync::Arc;

use crate::{
    files::release_files,
    journal::{
        Amendment, OwnReaction, clear_idempotency_keys, has_reacted, not_yet_erased, store_reaction,
        stored_messages,
    },
    membership::{Editor, conversation_ids},
    model::{Error, LogPosition, Result, Seq, UrlSigner, UserKey},
    outbox::Staged,
    platform::Database,
};

/// The most timeline entries to write in one transaction, so that a send never waits long behind it.
const ENTRIES_PER_COMMIT: usize = 2048;
const RECALLS_PER_COMMIT: usize = 32;

pub struct MessageEraser {
    pub database: Database,
    pub editor: Arc<Editor>,
    pub signer: UrlSigner,
}

impl MessageEraser {
    /// Recalls the messages, which must all be in one conversation. Safe to repeat.
    pub async fn erase_messages(&self, positions: &[LogPosition]) -> Result<()> {
        let mut positions = &not_yet_erased(&self.database, positions).await?[..];
        let Some(&(conversation, _)) = positions.first() else { return Ok(()) };
        let id = conversation_ids(&self.database, [conversation].into())
            .await?
            .remove(&conversation)
            .ok_or(Error::ConversationNotFound)?;
        while !positions.is_empty() {
            let members = self.editor.size_hint(&id).unwrap_or(ENTRIES_PER_COMMIT);
            let count = (ENTRIES_PER_COMMIT / members.max(1)).clamp(1, RECALLS_PER_COMMIT);
            let some;
            (some, positions) = positions.split_at(count.min(positions.len()));
            self.editor
                .edit_even_if_dissolved(&id, &[], |editing| async move {
                    let txn = &editing.txn;
                    let first = editing.heads.next_seq(conversation);
                    let mut recalls = Vec::new();
                    clear_idempotency_keys(txn, some);
                    let mut messages = stored_messages(txn, &self.signer, some).await?;
                    messages.retain(|message| message.recalled_at.is_none());
                    for (seq, message) in (first.0..).zip(&mut messages) {
                        release_files(txn, message);
                        recalls.push(Amendment::Recall.apply(txn, conversation, message, Seq(seq)).await?);
                    }
                    editing.record_all(None, recalls).await
                })
                .await?;
        }
        Ok(())
    }

    /// Safe to repeat.
    pub async fn erase_reaction(&self, user: UserKey, reaction: &OwnReaction) -> Result<()> {
        let (conversation, _) = reaction.position;
        self.editor
            .edit_even_if_dissolved(&reaction.conversation_id, &[], |editing| async move {
                let txn = &editing.txn;
                if !has_reacted(txn, user, reaction).await? {
                    return Ok(Staged::default());
                }
                let mut message = stored_messages(txn, &self.signer, &[reaction.position])
                    .await?
                    .pop()
                    .ok_or(Error::MessageNotFound)?;
                if message.has_expired() {
                    // Retention may be deleting the message, so its row must get no new counts, and the log no emoji.
                    store_reaction(txn, reaction.position, user, &reaction.emoji, false);
                    return Ok(Staged::default());
                }
                let removal = Amendment::React { user, emoji: reaction.emoji.clone(), add: false };
                let change = removal
                    .apply(txn, conversation, &mut message, editing.heads.next_seq(conversation))
                    .await?;
                editing.record(change, &[]).await
            })
            .await
    }
}
