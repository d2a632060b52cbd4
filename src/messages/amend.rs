//! Edits, recalls, pins and reactions. Each takes the conversation's lock, as a send does, and is an event in its log.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde::Deserialize;
use utoipa::ToSchema;

use super::draft::{check_body, check_mentions};
use crate::{
    config::Settings,
    files::release_files,
    identity::{Identity, user_keys},
    journal::{Amendment, MessageBody, messages_at, pin_count, visible_message},
    membership::{Charge, Editing, Editor, Snapshot, access, check_setting},
    model::{
        Caller, ConversationId, Emoji, Error, Kind, Message, Patch, RawMetadata, Reason, Result, Role, Seq,
        Timestamp, UrlSigner, User, UserId,
    },
    outbox::Staged,
    platform::Database,
};

const RECALLED: Error = Error::Conflict("the message has been recalled");

/// An absent field stays as it is, and `null` clears it.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    text: Patch<String>,
    /// Replaced whole.
    #[serde(default)]
    #[schema(value_type = Option<Object>)]
    metadata: Patch<RawMetadata>,
    #[serde(default)]
    #[schema(value_type = Option<Vec<UserId>>)]
    mentions: Patch<Vec<UserId>>,
}

/// A message that the caller may see, in a conversation that is locked.
struct Amending<'a> {
    pub editing: Editing<'a>,
    pub message: Message,
}

impl Amending<'_> {
    pub async fn record(self, amendment: Amendment<'_>) -> Result<Staged> {
        let Self { editing, message } = self;
        let conversation = editing.members.key;
        // Recalls are charged in `Amender::recall`, under a different rule.
        if !matches!(amendment, Amendment::Recall) {
            editing.charge(Charge::Both, 0)?;
        }
        let change = amendment
            .apply(&editing.txn, conversation, &message, editing.heads.next_seq(conversation))
            .await?;
        editing.record(change, &[]).await
    }

    /// True if the caller wrote the message. The system counts as the author of every message.
    fn is_by(&self, caller: &Caller) -> bool {
        caller.user().is_none_or(|user| self.message.sender.as_ref() == Some(&user.id))
    }
}

pub struct Amender {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub editor: Arc<Editor>,
    pub signer: UrlSigner,
}

impl Amender {
    pub async fn edit(&self, caller: &Caller, id: &ConversationId, seq: Seq, edit: Edit) -> Result<Message> {
        let limits = &self.settings.limits;
        // Check access first, so that a non-member's request can neither create users nor reveal which users exist.
        access(&self.database, caller, id).await?;
        check_setting(caller, self.settings.users_may.edit, "this app does not let users edit messages")?;
        if let Patch::Set(mentions) = &edit.mentions {
            check_mentions(mentions, limits)?;
            self.identity.resolve_ids(caller, &BTreeSet::from_iter(mentions.clone())).await?;
        }
        let metadata = &edit.metadata.clone().try_map(|raw| raw.check(limits))?;
        let edit = &edit;
        self.amend(caller, id, seq, |amending| async move {
            if !amending.is_by(caller) {
                return Err(Error::Forbidden(Reason::Role, "only its author may edit a message"));
            }
            let Message { text, metadata: stored, mentions, recalled_at, .. } = amending.message.clone();
            if recalled_at.is_some() {
                return Err(RECALLED);
            }
            amending.editing.check(Snapshot::check_may_post)?;
            let edited = MessageBody {
                text: edit.text.clone().apply(text.clone()),
                metadata: metadata.clone().apply(stored.clone()),
                mentions: edit.mentions.clone().apply(Some(mentions.clone())).unwrap_or_default(),
            };
            let edited = check_body(edited, !amending.message.attachments.is_empty(), limits)?;
            if edited == (MessageBody { text, metadata: stored, mentions }) {
                return Ok(Staged::default());
            }
            let mentioned = Vec::from_iter(
                user_keys(&amending.editing.txn, edited.mentions.clone()).await?.into_values(),
            );
            amending.record(Amendment::Edit(edited, &mentioned)).await
        })
        .await?;
        let conversation = access(&self.database, caller, id).await?.conversation;
        visible_message(&self.database, &self.signer, caller, (conversation, seq)).await
    }

    /// Recalls a message, which deletes its content for everyone. The message keeps its place in its thread, its
    /// reactions and its pin.
    pub async fn recall(&self, caller: &Caller, id: &ConversationId, seq: Seq) -> Result<()> {
        let window = Duration::from_secs(self.settings.limits.recall_seconds.into());
        self.amend(caller, id, seq, |amending| async move {
            check_setting(
                caller,
                self.settings.users_may.recall,
                "this app does not let users recall messages",
            )?;
            let moderates = amending.editing.role.is_none_or(|role| role >= Role::Admin);
            if !moderates && !amending.is_by(caller) {
                return Err(Error::Forbidden(
                    Reason::Role,
                    "only its author or an admin may recall a message",
                ));
            }
            if amending.message.recalled_at.is_some() {
                return Ok(Staged::default());
            }
            if !moderates && !window.is_zero() && Timestamp::now().since(amending.message.created_at) > window
            {
                return Err(Error::Forbidden(
                    Reason::RecallWindow,
                    "the time to recall this message has passed",
                ));
            }
            // Recalling someone else's message is free, so that rate limits cannot stop a moderator from cleaning up a
            // flood. The flood's sends have already been charged.
            if amending.is_by(caller) {
                amending.editing.charge(Charge::UserOnly, 0)?;
            }
            release_files(&amending.editing.txn, &amending.message);
            amending.record(Amendment::Recall).await
        })
        .await
    }

    pub async fn set_pinned(
        &self,
        caller: &Caller,
        id: &ConversationId,
        seq: Seq,
        pinned: bool,
    ) -> Result<()> {
        let limit = self.settings.limits.pins.signed();
        self.amend(caller, id, seq, |amending| async move {
            let Amending { editing, message, .. } = &amending;
            match editing.conversation.kind {
                Kind::Direct => editing.check(Snapshot::check_may_react)?,
                Kind::Group | Kind::Channel => {
                    editing.require(Role::Admin, "only an admin may pin and unpin")?
                }
            }
            if message.pinned == pinned {
                return Ok(Staged::default());
            }
            if pinned && message.recalled_at.is_some() {
                return Err(RECALLED);
            }
            if pinned && pin_count(&editing.txn, editing.members.key).await? >= limit {
                return Err(Error::LimitReached(format!("a conversation holds at most {limit} pins")));
            }
            amending.record(Amendment::Pin(pinned)).await
        })
        .await
    }

    /// Safe to repeat. A reaction can always be taken back, even by someone who may not add one.
    pub async fn react(
        &self,
        user: User,
        id: &ConversationId,
        seq: Seq,
        emoji: &Emoji,
        add: bool,
    ) -> Result<()> {
        let caller = &Caller::User(user);
        let limit = self.settings.limits.message_emoji.get();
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

    /// Runs `change` on a message that the caller may see, with the conversation locked. `change` returns no jobs if
    /// there was nothing to change.
    async fn amend<'a, F>(
        &'a self,
        caller: &'a Caller,
        id: &ConversationId,
        seq: Seq,
        change: impl Fn(Amending<'a>) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<Staged>>,
    {
        let change = &change;
        self.editor
            .edit(caller, id, &[], |editing| async move {
                let position = (editing.members.key, seq);
                let message =
                    messages_at(&editing.txn, &self.signer, caller, vec![position]).await?.remove(&position);
                let message = message.ok_or(Error::MessageNotFound)?;
                change(Amending { editing, message }).await
            })
            .await
    }
}
