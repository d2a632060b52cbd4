//! Conversations as a client lists them: `membership`'s view of each, with its last message and first members.

use std::collections::HashMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::Messages;
use crate::{
    files::release_some,
    identity::Profile,
    journal::{last_visible, messages_at},
    membership::{Listing, Me, View},
    model::{Caller, Conversation, ConversationId, ConversationKey, Message, Page, Result, Seq, User},
};

/// One snapshot of a conversation: apply only events past `last_seq` to it.
#[derive(Serialize, ToSchema)]
pub struct ConversationView {
    #[serde(flatten)]
    conversation: Conversation,
    last_seq: Seq,
    /// The last that the caller may see.
    last_message: Option<Message>,
    /// Up to five members.
    members_preview: Vec<Profile>,
    /// The system gets none.
    #[serde(skip_serializing_if = "Option::is_none")]
    me: Option<Me>,
}

impl Messages {
    pub async fn conversation(&self, caller: &Caller, id: &ConversationId) -> Result<ConversationView> {
        let view = self.membership.view(caller, id).await?;
        Ok(self.complete(caller, vec![view]).await?.remove(0))
    }

    pub async fn conversations(&self, user: User, listing: &Listing) -> Result<Page<ConversationView>> {
        let Page { items, next } = self.membership.views(&user, listing).await?;
        Ok(Page { items: self.complete(&Caller::User(user), items).await?, next })
    }

    /// Its files go too, since nobody could ever read them again.
    pub async fn dissolve(&self, caller: &Caller, id: &ConversationId) -> Result<()> {
        self.membership.dissolve(caller, id, release_some).await
    }

    async fn complete(&self, caller: &Caller, views: Vec<View>) -> Result<Vec<ConversationView>> {
        let keys = views.iter().map(|view| view.tail.conversation_key).collect();
        let (mut last_messages, mut previews) =
            tokio::try_join!(self.last_messages(caller, &views), self.membership.previews(caller, keys))?;
        let complete = |view: View| ConversationView {
            last_message: last_messages.remove(&view.tail.conversation_key),
            members_preview: previews.remove(&view.tail.conversation_key).unwrap_or_default(),
            conversation: view.conversation,
            last_seq: view.tail.last_seq,
            me: view.me,
        };
        Ok(views.into_iter().map(complete).collect())
    }

    async fn last_messages(
        &self,
        caller: &Caller,
        views: &[View],
    ) -> Result<HashMap<ConversationKey, Message>> {
        let has_messages = |view: &&View| view.tail.last_message_seq > view.span().after;
        let place = |view: &View| (view.tail.conversation_key, view.tail.last_message_seq);
        let mut found =
            messages_at(&self.database, caller, views.iter().filter(has_messages).map(place).collect())
                .await?;
        let hidden = views.iter().filter(has_messages).filter(|view| !found.contains_key(&place(view)));
        let earlier = last_visible(
            &self.database,
            caller,
            hidden.map(|view| (view.tail.conversation_key, view.span())).collect(),
        );
        found.extend(messages_at(&self.database, caller, earlier.await?).await?);
        Ok(found.into_iter().map(|((key, _), message)| (key, message)).collect())
    }
}
