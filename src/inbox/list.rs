//! The conversation list: the caller's view of each conversation, with its last message and first few members.

use std::{collections::HashMap, sync::Arc};

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    all_conversations::page_of_all,
    listing::{Listing, member_page, own_page},
    totals::{UnreadTotals, unread_totals},
    view::{Me, View, read_view},
};
use crate::{
    config::Settings,
    identity::{Profile, user_keys},
    journal::{last_visible, messages_at},
    membership::{MetadataFilter, member_previews},
    model::{
        Caller, Conversation, ConversationId, ConversationKey, Error, Limit, Message, Page, Reason, Result,
        Seq, StreamedTextBudget, UrlSigner, User,
    },
    platform::Database,
};

/// One snapshot of a conversation: apply only events past `last_seq` to it.
#[derive(Serialize, ToSchema)]
pub struct ConversationView {
    #[serde(flatten)]
    conversation: Conversation,
    last_seq: Seq,
    /// Every message up to here was imported. Absent if none was.
    #[serde(skip_serializing_if = "Option::is_none")]
    imported_seq: Option<Seq>,
    /// The last that the caller may see.
    last_message: Option<Message>,
    /// Up to five members.
    members_preview: Vec<Profile>,
    /// The system gets none.
    #[serde(skip_serializing_if = "Option::is_none")]
    me: Option<Me>,
}

pub struct Inbox {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub signer: UrlSigner,
}

impl Inbox {
    pub async fn unread_totals(&self, user: &User) -> Result<UnreadTotals> {
        Ok(unread_totals(&self.database, &[user.key]).await?.remove(&user.key).unwrap_or_default())
    }

    pub async fn conversation(&self, caller: &Caller, id: &ConversationId) -> Result<ConversationView> {
        let view = read_view(&self.database, caller, id).await?;
        Ok(self.complete(caller, vec![view]).await?.remove(0))
    }

    /// A user's own conversations, or for the system all of them.
    pub async fn conversations(&self, caller: &Caller, listing: &Listing) -> Result<Page<ConversationView>> {
        let database = &self.database;
        match caller.user() {
            Some(_) if listing.member.is_some() || listing.tenant.is_some() => {
                return Err(Error::Forbidden(Reason::Role, "only the system may give `member` or `tenant`"));
            }
            None if listing.archived.is_some() || listing.unread.is_some() => {
                return Err(Error::invalid(
                    "`archived` and `unread` are a user's own; send `Tidings-User` with them",
                ));
            }
            _ => {}
        }
        let metadata = &match &listing.metadata {
            Some(json) => MetadataFilter::parse(database, json, &self.settings.limits).await?,
            None => MetadataFilter::default(),
        };
        let Page { items, next } = match (caller.user(), &listing.member) {
            (Some(user), _) => own_page(database, user, listing, metadata).await?,
            (None, None) => page_of_all(database, listing, metadata).await?,
            (None, Some(id)) => match user_keys(database, vec![id.clone()]).await?.remove(id) {
                Some(member) => member_page(database, member, caller.key(), listing, metadata).await?,
                None => Page { items: Vec::new(), next: None },
            },
        };
        let mut items = self.complete(caller, items).await?;
        if StreamedTextBudget::cut(&mut items, |view| view.last_message.as_ref()) {
            // The cursor depends on the listing's order, so the shorter page is read again.
            let shorter = Listing { limit: Limit::at_most(items.len() as i64), ..listing.clone() };
            drop(items);
            return Box::pin(self.conversations(caller, &shorter)).await;
        }
        Ok(Page { items, next })
    }

    async fn complete(&self, caller: &Caller, views: Vec<View>) -> Result<Vec<ConversationView>> {
        let keys = views.iter().map(|view| view.tail.conversation_key).collect();
        let (mut last_messages, mut previews) = tokio::try_join!(
            self.last_messages(caller, &views),
            member_previews(&self.database, caller, keys)
        )?;
        let complete = |view: View| ConversationView {
            last_message: last_messages.remove(&view.tail.conversation_key),
            members_preview: previews.remove(&view.tail.conversation_key).unwrap_or_default(),
            conversation: view.conversation,
            last_seq: view.tail.last_seq,
            imported_seq: Some(view.imported_seq).filter(|seq| *seq > Seq(0)),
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
        let position = |view: &View| (view.tail.conversation_key, view.tail.last_message_seq);
        let mut found = messages_at(
            &self.database,
            &self.signer,
            caller,
            views.iter().filter(has_messages).map(position).collect(),
        )
        .await?;
        found.retain(|_, message| !message.purged);
        let hidden = views.iter().filter(has_messages).filter(|view| !found.contains_key(&position(view)));
        let earlier = last_visible(
            &self.database,
            caller,
            hidden.map(|view| (view.tail.conversation_key, view.span())).collect(),
        );
        found.extend(messages_at(&self.database, &self.signer, caller, earlier.await?).await?);
        Ok(found.into_iter().map(|((key, _), message)| (key, message)).collect())
    }
}
