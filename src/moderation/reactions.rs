//! Removes another user's reactions. Each event has that user as its `actor`, since clients take the actor of
//! `reaction.removed` for the one whose reaction it was.

use std::sync::Arc;

use crate::{
    identity::user_keys,
    journal::{Amendment, expired_among, store_reaction, stored_messages, visible_message},
    membership::{Editing, Editor},
    model::{Caller, ConversationId, Emoji, Result, Role, Seq, UrlSigner, User, UserId},
    outbox::Staged,
    platform::sql,
    telemetry::metric,
    text::same_reaction,
};

pub struct ReactionRemover {
    pub editor: Arc<Editor>,
    pub signer: UrlSigner,
}

impl ReactionRemover {
    /// Safe to repeat. Like a recall by an admin, it is charged to no rate limit of the conversation.
    pub async fn remove(
        &self,
        caller: &Caller,
        id: &ConversationId,
        seq: Seq,
        emoji: &Emoji,
        user: &UserId,
    ) -> Result<()> {
        self.editor
            .edit(caller, id, &[], |editing| async move {
                editing.require(Role::Admin, "only an admin may remove another's reaction")?;
                let (txn, key) = (&editing.txn, editing.members.key);
                visible_message(txn, &self.signer, caller, (key, seq)).await?;
                let Some((id, user)) = user_keys(txn, vec![user.clone()]).await?.pop_first() else {
                    return Ok(Staged::default());
                };
                let theirs =
                    sql!("SELECT seq, emoji FROM reactions WHERE conversation_key = ? AND seq = ? AND user_key = ?", key, seq, user);
                let mut theirs: Vec<(Seq, Emoji)> = txn.tuples(theirs).await?;
                theirs.retain(|(_, own)| same_reaction(own.as_ref(), emoji.as_ref()));
                let by = caller.user().map(|admin| admin.id.clone());
                remove_reactions(editing, &self.signer, &User { key: user, id }, theirs, by).await
            })
            .await?;
        metric::MODERATION.add_to(["remove_reaction"], 1);
        Ok(())
    }
}

/// Removes reactions that the user has, and appends their events. `by` is `None` for the system.
pub async fn remove_reactions(
    editing: Editing<'_>,
    signer: &UrlSigner,
    user: &User,
    reactions: Vec<(Seq, Emoji)>,
    by: Option<UserId>,
) -> Result<Staged> {
    let (txn, key) = (&editing.txn, editing.members.key);
    let mut positions = Vec::from_iter(reactions.iter().map(|(seq, _)| (key, *seq)));
    positions.dedup();
    let expired = expired_among(txn, positions.clone()).await?;
    let mut messages = stored_messages(txn, signer, &positions).await?;
    let mut changes = Vec::new();
    for (seq, emoji) in reactions {
        let is_kept = !expired.contains(&(key, seq));
        let Some(message) = messages.iter_mut().find(|message| message.seq == seq && is_kept) else {
            // Retention may be deleting the message, so its row must get no new counts, and the log no emoji.
            store_reaction(txn, (key, seq), user.key, &emoji, false);
            continue;
        };
        // No device lists a purged message, so its change needs no event.
        let next = Seq(editing.heads.next_seq(key).0 + changes.len() as i64);
        let version = if message.purged { message.updated_seq } else { next };
        let removal = Amendment::RemoveReaction { user: user.key, emoji, by: by.clone() };
        let change = removal.apply(txn, key, message, version).await?;
        changes.extend((!message.purged).then_some(change));
    }
    editing.record_all(Some(user), changes).await
}
