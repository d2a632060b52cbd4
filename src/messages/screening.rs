//! Asks the before-write hook about a user's send, edit, append or reaction.

use std::{collections::BTreeSet, ops::Not, sync::Arc};

use serde::Serialize;
use serde_json::json;

use super::{
    draft::{BodyKind, check_body},
    writer::{BodyPatch, TextAppend},
};
use crate::{
    before_write::{BeforeWrite, Check, CheckedAction, CheckedConversation, Replacement},
    config::Settings,
    files::Unsent,
    journal::{MessageBody, NewMessage, earlier_sends, text_before},
    membership::checked_conversation,
    model::{
        ClientId, ConversationId, ConversationKey, Emoji, ForwardedFrom, Message, Metadata, Patch, Result,
        Seq, SignedFile, UrlSigner, User, UserId, check_size,
    },
    platform::Database,
};

pub struct Screening {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub signer: UrlSigner,
    pub hook: Arc<BeforeWrite>,
}

pub enum Screened {
    /// The hook was not asked, because an earlier request with the same `client_id` has stored this message.
    Stored(Box<Message>),
    Allowed(NewMessage),
}

/// A send as the hook sees it.
#[derive(Serialize)]
struct SendData<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    client_id: Option<&'a ClientId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<&'a Metadata>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    mentions: &'a [UserId],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    attachments: Vec<SignedFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    forwarded_from: Option<&'a ForwardedFrom>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reply_to: Option<Seq>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thread: Option<Seq>,
    #[serde(skip_serializing_if = "Not::not")]
    streaming: bool,
}

#[derive(Serialize)]
struct EditData<'a> {
    message_seq: Seq,
    #[serde(flatten)]
    patch: &'a BodyPatch,
}

impl Screening {
    /// The message keeps the hash of what the user sent, so a retry matches even if the hook has replaced the text.
    pub(super) async fn send(
        &self,
        user: &User,
        id: &ConversationId,
        message: NewMessage,
    ) -> Result<Screened> {
        let (key, conversation) = checked_conversation(&self.database, user, id).await?;
        let send_key =
            BTreeSet::from_iter(message.client_id.clone().map(|client_id| (user.key, key, client_id)));
        let stored = || async {
            let earlier = earlier_sends(&self.database, &self.signer, send_key.clone(), |_| true).await?;
            earlier.values().next().map(|earlier| earlier.answer(&message.request_hash)).transpose()
        };
        if let Some(stored) = stored().await? {
            return Ok(Screened::Stored(stored.into()));
        }
        match self.check_send(user, (key, &conversation), &message).await {
            Ok(replaced) => {
                Ok(Screened::Allowed(NewMessage { body: replaced.unwrap_or(message.body), ..message }))
            }
            // If this is a retry, the first request may have been stored meanwhile.
            Err(error) => stored().await?.map(|stored| Screened::Stored(stored.into())).ok_or(error),
        }
    }

    /// Returns the body to store in place of the user's, if the hook gives one.
    async fn check_send(
        &self,
        user: &User,
        (key, conversation): (ConversationKey, &CheckedConversation),
        message: &NewMessage,
    ) -> Result<Option<MessageBody>> {
        let mut uploads = Unsent::read(&self.database, message.attachments.iter().cloned().collect()).await?;
        let files = uploads.take(&message.attachments, key, [user.key; 2])?;
        let NewMessage { client_id, body, reply_to, thread, .. } = message;
        let data = SendData {
            text: body.text.as_deref(),
            client_id: client_id.as_ref(),
            metadata: body.metadata.as_ref(),
            mentions: &body.mentions,
            attachments: files.into_iter().map(|file| self.signer.sign(file)).collect(),
            forwarded_from: message.forwarded_from.as_ref(),
            reply_to: *reply_to,
            thread: *thread,
            streaming: message.opens_stream(),
        };
        let replace = |replacement| {
            let BodyPatch { text, metadata, .. } = self.patch_of(replacement, body.text.as_ref())?;
            let (text, metadata) = (text.apply(body.text.clone()), metadata.apply(body.metadata.clone()));
            let replaced = MessageBody { text, metadata, mentions: body.mentions.clone() };
            check_body(
                replaced,
                BodyKind::of(message.stream.is_some(), !message.attachments.is_empty()),
                &self.settings.limits,
            )
        };
        self.hook.check(Check::new(CheckedAction::CreateMessage, user, conversation, data), replace).await
    }

    pub(super) async fn edit(
        &self,
        user: &User,
        id: &ConversationId,
        message_seq: Seq,
        patch: BodyPatch,
    ) -> Result<BodyPatch> {
        let (_, conversation) = checked_conversation(&self.database, user, id).await?;
        let check = Check::new(
            CheckedAction::EditMessage,
            user,
            &conversation,
            EditData { message_seq, patch: &patch },
        );
        let replace = |replacement| self.patch_of(replacement, patch.text.value());
        Ok(match self.hook.check(check, replace).await? {
            Some(BodyPatch { text, metadata, .. }) => {
                BodyPatch { text: text.over(patch.text), metadata: metadata.over(patch.metadata), ..patch }
            }
            None => patch,
        })
    }

    /// Returns false, without asking the hook, unless the append continues an open stream of this user's. The hook is
    /// shown the text before the append too, or a word could be smuggled past it in two halves.
    pub(super) async fn append(
        &self,
        user: &User,
        id: &ConversationId,
        message_seq: Seq,
        append: &TextAppend,
    ) -> Result<bool> {
        let TextAppend { offset, text, .. } = append;
        let (key, conversation) = checked_conversation(&self.database, user, id).await?;
        let Some(preceding) = text_before(&self.database, (key, message_seq), user.key, *offset).await?
        else {
            return Ok(false);
        };
        let data =
            json!({"message_seq": message_seq, "offset": offset, "text": text, "preceding": preceding});
        self.hook
            .check(Check::new(CheckedAction::AppendToMessage, user, &conversation, data), |_| Ok(()))
            .await
            .map(|_| true)
    }

    pub(super) async fn reaction(
        &self,
        user: &User,
        id: &ConversationId,
        message_seq: Seq,
        emoji: &Emoji,
    ) -> Result<()> {
        let (_, conversation) = checked_conversation(&self.database, user, id).await?;
        let data = json!({"message_seq": message_seq, "emoji": emoji});
        self.hook
            .check(Check::new(CheckedAction::AddReaction, user, &conversation, data), |_| Ok(()))
            .await
            .map(drop)
    }

    /// The replacement's text may have `limits.text_bytes`, or as many as the `original` if that is a longer, streamed text.
    fn patch_of(
        &self,
        Replacement { text, metadata, .. }: Replacement,
        original: Option<&String>,
    ) -> Result<BodyPatch> {
        let limits = &self.settings.limits;
        let text_bytes = limits.text_bytes.get().max(original.map_or(0, String::len));
        check_size("text", text.value().map_or(0, String::len), text_bytes)?;
        Ok(BodyPatch { text, metadata: metadata.try_map(|raw| raw.check(limits))?, mentions: Patch::Keep })
    }
}
