use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Messages,
    amend::{Amending, RECALLED},
};
use crate::{
    journal::Amendment,
    membership::Snapshot,
    model::{Caller, ConversationId, Cursor, Emoji, Error, Limit, Page, Result, Seq, User, UserId, UserKey},
    outbox::Staged,
};

#[derive(Serialize, ToSchema)]
pub struct Reaction {
    user: UserId,
    emoji: Emoji,
}

impl Messages {
    /// Safe to repeat. A reaction can always be taken back, even by someone who may not add one.
    pub async fn react(
        &self,
        user: User,
        id: &ConversationId,
        seq: Seq,
        emoji: &Emoji,
        add: bool,
    ) -> Result<()> {
        let (caller, limit) = (&Caller::User(user), self.settings.limits.message_emoji.get());
        self.amend(caller, id, seq, |amending| async move {
            let Amending { editing, message, .. } = &amending;
            if message.my_reactions.contains(emoji) == add {
                return Ok(Staged::default());
            }
            if add {
                editing.check(Snapshot::check_may_react)?;
                if message.recalled_at.is_some() {
                    return Err(RECALLED);
                }
                if message.reactions.len() >= limit && !message.reactions.contains_key(emoji) {
                    return Err(Error::LimitReached(format!(
                        "a message holds at most {limit} different reactions"
                    )));
                }
            }
            amending.record(Amendment::React { user: caller.key(), emoji, add }).await
        })
        .await
    }

    pub async fn reactions(
        &self,
        caller: &Caller,
        id: &ConversationId,
        seq: Seq,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<Reaction>> {
        let (user, emoji): (i64, String) = Cursor::position(cursor)?.unwrap_or_default();
        let (conversation, _) = self.locate(caller, id, seq).await?;
        let rows = self.journal.reactions((conversation, seq), (UserKey(user), emoji), limit).await?;
        Ok(Page::from_probe(
            rows,
            limit,
            |(user, _, emoji)| (user.0, emoji.clone()),
            |(_, user, emoji)| Reaction { user, emoji },
        ))
    }
}
