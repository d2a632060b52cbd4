//! Changes a conversation's name, metadata, rules or kind.

use serde::Deserialize;
use utoipa::ToSchema;

use super::{Charge, Editing, Membership, edit::Data, members::Room};
use crate::{
    model::{
        Caller, Conversation, ConversationId, Error, EventType, History, Kind, Patch, Posting, RawMetadata,
        Result, Role, check_size,
    },
    outbox::Staged,
    platform::sql,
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
    #[schema(value_type = Option<Object>)]
    metadata: Patch<RawMetadata>,
    /// Applies to those who join from now on.
    #[serde(default)]
    #[schema(value_type = Option<History>)]
    history: Patch<History>,
    #[serde(default)]
    #[schema(value_type = Option<Posting>)]
    posting: Patch<Posting>,
    /// `channel` turns a group into a channel, for good.
    kind: Option<Kind>,
}

impl Membership {
    pub async fn update(
        &self,
        caller: &Caller,
        id: &ConversationId,
        update: ConversationUpdate,
    ) -> Result<()> {
        let limits = &self.settings.limits;
        if let Patch::Set(name) = &update.name {
            check_size("name", name.len(), limits.name_bytes.get())?;
        }
        let (metadata, update) = (&update.metadata.clone().try_map(|raw| raw.check(limits))?, &update);
        self.edit(caller, id, &[], |editing| async move {
            editing.require(Role::Admin, "only an admin may change the conversation")?;
            let before = editing.conversation.clone();
            let kind = update.kind.unwrap_or(before.kind);
            let becomes_channel = (before.kind, kind) == (Kind::Group, Kind::Channel);
            if kind != before.kind && !becomes_channel {
                return Err(Error::Conflict("only a group can change its kind, and only to channel"));
            }
            let conversation = &Conversation {
                kind,
                name: update.name.clone().apply(before.name),
                metadata: metadata.clone().apply(Some(before.metadata)).unwrap_or_default(),
                history: update.history.clone().apply(Some(before.history)).unwrap_or_default(),
                posting: update.posting.clone().apply(Some(before.posting)).unwrap_or_default(),
                ..before
            };
            if *conversation == editing.conversation {
                return Ok(Staged::default());
            }
            let is_stricter = conversation.posting as i64 > editing.conversation.posting as i64;
            editing.charge(if is_stricter { Charge::UserOnly } else { Charge::Both }, 0)?;
            if becomes_channel {
                self.make_channel(&editing).await?;
            }
            let store = sql!(
                "UPDATE conversations SET name = ?, metadata = ?, history = ?, posting = ? WHERE conversation_key = ?",
                conversation.name.clone(),
                conversation.metadata.clone(),
                conversation.history,
                conversation.posting,
                editing.members.key,
            );
            editing.txn.execute(store).await?;
            editing.record(Data::Conversation { conversation }.change(EventType::ConversationUpdated), &[]).await
        })
        .await
    }

    /// The event that says so is the last to go into every member's timeline.
    async fn make_channel(&self, editing: &Editing<'_>) -> Result<()> {
        let (txn, key) = (&editing.txn, editing.members.key);
        self.check_room(txn, editing.members.users().to_vec(), Room::Channels).await?;
        txn.execute(sql!("UPDATE members SET in_channel = 1 WHERE conversation_key = ?", key)).await?;
        let since = editing.heads.next_seq(key);
        let mark = sql!(
            "UPDATE conversations SET kind = ?, channel_since = ? WHERE conversation_key = ?",
            Kind::Channel,
            since,
            key
        );
        txn.execute(mark).await.map(drop)
    }
}
