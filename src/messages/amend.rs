//! Edits, recalls, pins and reactions. Each is committed in a batch, as a send is, and is an event in its conversation's
//! log. The rules for them are in `writer/amendments.rs`, since they are checked under the conversation's lock.

use std::{collections::BTreeSet, sync::Arc};

use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    draft::check_mentions,
    screening::Screening,
    writer::{Action, Amend, BodyPatch, Intake},
};
use crate::{
    config::Settings,
    identity::Identity,
    journal::visible_message,
    membership::{Access, access, check_setting},
    model::{
        Caller, ConversationId, Emoji, Message, Patch, RawMetadata, Result, Seq, UrlSigner, UserId,
        check_size,
    },
    platform::Database,
};

/// An absent field stays as it is, and `null` clears it.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    text: Patch<String>,
    /// Replaced whole.
    #[serde(default)]
    #[schema(value_type = Option<RawMetadata>)]
    metadata: Patch<RawMetadata>,
    #[serde(default)]
    #[schema(value_type = Option<Vec<UserId>>)]
    mentions: Patch<Vec<UserId>>,
}

pub struct Amender {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub intake: Arc<Intake>,
    pub signer: UrlSigner,
    /// `None` without a before-write hook.
    pub screening: Option<Arc<Screening>>,
}

impl Amender {
    pub async fn edit(&self, caller: &Caller, id: &ConversationId, seq: Seq, edit: Edit) -> Result<Message> {
        let limits = &self.settings.limits;
        let Edit { text, metadata, mentions } = edit;
        // Check access first, so that a non-member's request can neither create users nor reveal which users exist.
        let Access { conversation, tenant, .. } = access(&self.database, caller, id).await?;
        check_setting(caller, self.settings.users_may.edit, "this app does not let users edit messages")?;
        if let Patch::Set(mentions) = &mentions {
            check_mentions(mentions, limits)?;
            self.identity.resolve_ids(caller, &BTreeSet::from_iter(mentions.clone()), Some(tenant)).await?;
        }
        let metadata = metadata.try_map(|raw| raw.check(limits))?;
        // The writer checks the whole body. This check bounds what waits in its queue.
        let bytes_max = limits.text_bytes.get().max(limits.stream_bytes.get());
        check_size("text", text.value().map_or(0, String::len), bytes_max)?;
        let mut patch = BodyPatch { text, metadata, mentions };
        if let Some((screening, user)) = self.screening.as_ref().zip(caller.user()) {
            patch = screening.edit(user, id, seq, patch).await?;
        }
        self.amend(caller.clone(), id, seq, Amend::Edit(patch)).await?;
        visible_message(&self.database, &self.signer, caller, (conversation, seq)).await
    }

    /// Recalls a message, which deletes its content for everyone. The message keeps its place in its thread, its
    /// reactions and its pin.
    pub async fn recall(&self, caller: &Caller, id: &ConversationId, seq: Seq) -> Result<()> {
        self.amend(caller.clone(), id, seq, Amend::Recall).await
    }

    pub async fn set_pinned(
        &self,
        caller: &Caller,
        id: &ConversationId,
        seq: Seq,
        pinned: bool,
    ) -> Result<()> {
        self.amend(caller.clone(), id, seq, Amend::Pin(pinned)).await
    }

    /// Safe to repeat. The caller must be a user.
    pub async fn react(
        &self,
        caller: Caller,
        id: &ConversationId,
        seq: Seq,
        emoji: Emoji,
        add: bool,
    ) -> Result<()> {
        check_setting(&caller, self.settings.users_may.react || !add, "this app does not let users react")?;
        if let Some((screening, user)) = self.screening.as_ref().zip(caller.user()).filter(|_| add) {
            screening.reaction(user, id, seq, &emoji).await?;
        }
        self.amend(caller, id, seq, Amend::React { emoji, add }).await
    }

    async fn amend(&self, caller: Caller, id: &ConversationId, seq: Seq, amend: Amend) -> Result<()> {
        self.intake.submit(caller, id.clone(), Action::Amend(seq, amend))?.await.map(drop)
    }
}
