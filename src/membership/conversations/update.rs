//! Changes a conversation's name, metadata, rules or kind.

use std::sync::Arc;

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, Set, sea_query::Expr};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    fields::{Description, check_ttl},
    metadata_index::{index_metadata, terms_of},
};
use crate::{
    before_write::BeforeWrite,
    config::Settings,
    journal::set_message_ttl,
    membership::{
        access::checked_conversation,
        budgets::Charge,
        editor::{ChangeData, Editing, Editor},
        members::{MemberLimit, check_room},
    },
    model::{
        Caller, Conversation, ConversationId, Error, EventType, History, Kind, Patch, Posting, RawMetadata,
        Result, Role,
    },
    outbox::Staged,
    schema::{conversation, member},
};

/// An absent field stays as it is, and `null` puts it back to its default.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConversationUpdate {
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    name: Patch<String>,
    /// Replaced whole.
    #[serde(default)]
    #[schema(value_type = Option<RawMetadata>)]
    metadata: Patch<RawMetadata>,
    /// Applies to those who join from now on.
    #[serde(default)]
    #[schema(value_type = Option<History>)]
    history: Patch<History>,
    #[serde(default)]
    #[schema(value_type = Option<Posting>)]
    posting: Patch<Posting>,
    /// Applies to messages that are sent from now on. In a direct conversation, both members may set it.
    #[serde(default)]
    #[schema(value_type = Option<i64>)]
    message_ttl_seconds: Patch<i64>,
    /// `channel` turns a group into a channel, for good.
    kind: Option<Kind>,
}

pub struct ConversationUpdater {
    pub settings: Arc<Settings>,
    pub editor: Arc<Editor>,
    pub hook: Option<Arc<BeforeWrite>>,
}

impl ConversationUpdater {
    pub async fn update(
        &self,
        caller: &Caller,
        id: &ConversationId,
        update: ConversationUpdate,
    ) -> Result<()> {
        let limits = &self.settings.limits;
        let mut description = Description::new(update.name.clone(), update.metadata.clone(), limits)?;
        if !update.message_ttl_seconds.is_keep() {
            check_ttl(
                caller,
                update.message_ttl_seconds.value().copied(),
                &self.settings,
                &self.editor.appender.features,
            )?;
        }
        let is_only_ttl = !update.message_ttl_seconds.is_keep()
            && description.is_kept()
            && update.history.is_keep()
            && update.posting.is_keep()
            && update.kind.is_none();
        if let Some((hook, user)) = self.hook.as_ref().zip(caller.user()).filter(|_| !description.is_kept()) {
            let (_, checked) = checked_conversation(&self.editor.database, user, id).await?;
            description = description.screen(hook, user, &checked, limits).await?;
        }
        let (update, Description { name, metadata }) = (&update, &description);
        self.editor
            .edit(caller, id, &[], |editing| async move {
                match editing.members.admit(caller)? {
                    Some(status) if is_only_ttl && editing.members.is_direct() => {
                        editing.members.check_may_react(status)?
                    }
                    _ => editing.require(Role::Admin, "only an admin may change the conversation")?,
                }
                let before = editing.conversation.clone();
                let kind = update.kind.unwrap_or(before.kind);
                let becomes_channel = (before.kind, kind) == (Kind::Group, Kind::Channel);
                if kind != before.kind && !becomes_channel {
                    return Err(Error::Conflict("only a group can change its kind, and only to channel"));
                }
                let conversation = &Conversation {
                    kind,
                    name: name.clone().apply(before.name),
                    metadata: metadata.clone().apply(Some(before.metadata)).unwrap_or_default(),
                    history: update.history.clone().apply(Some(before.history)).unwrap_or_default(),
                    posting: update.posting.clone().apply(Some(before.posting)).unwrap_or_default(),
                    message_ttl_seconds: update.message_ttl_seconds.clone().apply(before.message_ttl_seconds),
                    ..before
                };
                if *conversation == editing.conversation {
                    return Ok(Staged::default());
                }
                let is_stricter = conversation.posting as i64 > editing.conversation.posting as i64;
                let terms = (conversation.metadata != editing.conversation.metadata)
                    .then(|| terms_of(&conversation.metadata));
                editing.charge(
                    if is_stricter { Charge::UserOnly } else { Charge::Both },
                    terms.as_ref().map_or(0, Vec::len),
                )?;
                if becomes_channel {
                    self.make_channel(&editing).await?;
                }
                let columns = conversation::ActiveModel {
                    name: Set(conversation.name.clone()),
                    metadata: Set(conversation.metadata.clone()),
                    history: Set(conversation.history),
                    posting: Set(conversation.posting),
                    ..Default::default()
                };
                editing.update_row(columns).await?;
                terms.into_iter().for_each(|terms| index_metadata(&editing.txn, editing.members.key, terms));
                if conversation.message_ttl_seconds != editing.conversation.message_ttl_seconds {
                    set_message_ttl(&editing.txn, editing.members.key, conversation.message_ttl_seconds);
                }
                editing
                    .record(
                        ChangeData::Conversation { conversation }.change(EventType::ConversationUpdated),
                        &[],
                    )
                    .await
            })
            .await
    }

    /// Converts a group to a channel. The event that announces this is the last to be written to every member's
    /// timeline.
    async fn make_channel(&self, editing: &Editing<'_>) -> Result<()> {
        let key = editing.members.key;
        check_room(
            &editing.txn,
            &self.settings.limits,
            editing.members.users().to_vec(),
            MemberLimit::Channels,
        )
        .await?;
        let members = member::Entity::update_many().col_expr(member::Column::InChannel, Expr::value(true));
        members.filter(member::Column::ConversationKey.eq(key)).exec(&editing.txn).await?;
        let channel_since = Set(Some(editing.heads.next_seq(key)));
        editing
            .update_row(conversation::ActiveModel {
                kind: Set(Kind::Channel),
                channel_since,
                ..Default::default()
            })
            .await
    }
}
