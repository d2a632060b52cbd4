//! Changes a conversation's name, description, metadata, rules or kind.

use std::sync::Arc;

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, Set, sea_query::Expr};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    fields::{UserText, check_community_fields, check_ttl, editable_columns},
    metadata_index::{index_metadata, terms_of},
};
use crate::{
    before_write::BeforeWrite,
    config::Settings,
    journal::set_send_rules,
    membership::{
        access::checked_conversation,
        budgets::Charge,
        directory_index::index_for_directory,
        editor::{ChangeData, Editing, Editor},
        members::{MemberLimit, check_room},
    },
    model::{
        Caller, Conversation, ConversationId, Error, EventType, History, JoinRule, Kind, Patch, Posting,
        RawMetadata, Result, Role,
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
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    description: Patch<String>,
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    avatar_url: Patch<String>,
    #[serde(default)]
    #[schema(value_type = Option<JoinRule>)]
    join: Patch<JoinRule>,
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
    /// How long a member who is no admin must wait between messages, up to six hours.
    #[serde(default)]
    #[schema(value_type = Option<i64>)]
    slow_mode_seconds: Patch<i64>,
    /// `channel` turns a group into a channel, for good.
    kind: Option<Kind>,
}

impl ConversationUpdate {
    /// `text` takes the place of this update's own, since the hook may have replaced some of that.
    fn apply(&self, text: &UserText, before: &Conversation) -> Result<Conversation> {
        let kind = self.kind.unwrap_or(before.kind);
        if kind != before.kind && (before.kind, kind) != (Kind::Group, Kind::Channel) {
            return Err(Error::Conflict("only a group can change its kind, and only to channel"));
        }
        Ok(Conversation {
            kind,
            join: self.join.clone().apply(Some(before.join)).unwrap_or_default(),
            history: self.history.clone().apply(Some(before.history)).unwrap_or_default(),
            posting: self.posting.clone().apply(Some(before.posting)).unwrap_or_default(),
            message_ttl_seconds: self.message_ttl_seconds.clone().apply(before.message_ttl_seconds),
            slow_mode_seconds: self
                .slow_mode_seconds
                .clone()
                .apply(Some(before.slow_mode_seconds))
                .unwrap_or(0),
            ..text.clone().apply(before.clone())
        })
    }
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
        let texts = [&update.name, &update.description, &update.avatar_url].map(Clone::clone);
        let mut text = UserText::new(texts, update.metadata.clone(), limits)?;
        if !update.message_ttl_seconds.is_keep() {
            check_ttl(
                caller,
                update.message_ttl_seconds.value().copied(),
                &self.settings,
                &self.editor.appender.features,
            )?;
        }
        let is_only_ttl = !update.message_ttl_seconds.is_keep()
            && text.is_kept()
            && update.join.is_keep()
            && update.slow_mode_seconds.is_keep()
            && update.history.is_keep()
            && update.posting.is_keep()
            && update.kind.is_none();
        if let Some((hook, user)) = self.hook.as_ref().zip(caller.user()).filter(|_| !text.is_kept()) {
            let (_, checked) = checked_conversation(&self.editor.database, user, id).await?;
            text = text.screen(hook, user, &checked, limits).await?;
        }
        let (update, text) = (&update, &text);
        self.editor
            .edit(caller, id, &[], |editing| async move {
                match editing.members.admit(caller)? {
                    Some(status) if is_only_ttl && editing.members.is_direct() => {
                        editing.members.check_may_react(status)?
                    }
                    _ => editing.require(Role::Admin, "only an admin may change the conversation")?,
                }
                let conversation = &update.apply(text, &editing.conversation)?;
                if *conversation == editing.conversation {
                    return Ok(Staged::default());
                }
                let was_open = editing.conversation.join == JoinRule::Open;
                check_community_fields(
                    caller,
                    conversation,
                    was_open,
                    &self.settings,
                    &self.editor.appender.features,
                )?;
                self.store(&editing, conversation).await?;
                let change = ChangeData::Conversation { conversation }.change(EventType::ConversationUpdated);
                editing.record(change, &[]).await
            })
            .await
    }

    async fn store(&self, editing: &Editing<'_>, after: &Conversation) -> Result<()> {
        let (txn, key, before) = (&editing.txn, editing.members.key, &editing.conversation);
        let is_stricter = after.posting as i64 > before.posting as i64
            || after.slow_mode_seconds > before.slow_mode_seconds
            || (before.join, after.join) == (JoinRule::Open, JoinRule::Invite);
        let terms = (after.metadata != before.metadata).then(|| terms_of(&after.metadata));
        let was_listed = before.join == JoinRule::Open;
        let directory_terms =
            if was_listed || after.join == JoinRule::Open { index_for_directory(txn, key, after) } else { 0 };
        let charge = if is_stricter { Charge::UserOnly } else { Charge::Both };
        editing.charge(charge, terms.as_ref().map_or(0, Vec::len) + directory_terms)?;
        if after.kind != before.kind {
            self.make_channel(editing).await?;
        }
        editing.update_row(editable_columns(after)).await?;
        terms.into_iter().for_each(|terms| index_metadata(txn, key, terms));
        set_send_rules(txn, key, after);
        Ok(())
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
