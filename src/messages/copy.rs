//! Fills a forwarded message in with a copy of its original.

use std::{collections::BTreeSet, sync::Arc};

use super::{draft::Original, screening::Screened, writer::Post};
use crate::{
    cluster::{COMMUNITIES, FeatureGate},
    files::FileCopier,
    journal::{MessageBody, NewMessage, earlier_sends, visible_message},
    membership::{MemberCache, access},
    model::{Caller, ConversationId, Error, FileFacts, ForwardedFrom, Result, UrlSigner},
    platform::Database,
};

pub struct MessageCopier {
    pub database: Database,
    pub features: Arc<FeatureGate>,
    pub signer: UrlSigner,
    pub members: Arc<MemberCache>,
    pub files: Arc<FileCopier>,
}

impl MessageCopier {
    /// Returns the message to send, and the copies of the files that it is to carry.
    pub(super) async fn copy(
        &self,
        caller: &Caller,
        id: &ConversationId,
        post: Post,
        original: &Original,
    ) -> Result<(Screened, Vec<FileFacts>)> {
        let target = access(&self.database, caller, id).await?;
        // A retry must find its message even if the original has gone since.
        let key = post
            .message
            .client_id
            .clone()
            .map(|client_id| (post.sender_key(), target.conversation, client_id));
        let earlier = earlier_sends(&self.database, &self.signer, BTreeSet::from_iter(key), |_| true).await?;
        if let Some(earlier) = earlier.values().next() {
            return Ok((Screened::Stored(earlier.answer(&post.message.request_hash)?.into()), Vec::new()));
        }
        self.features.require(COMMUNITIES, "`forward`")?;
        let (members, standing) = self.members.current(caller, id).await?;
        standing.map_or(Ok(()), |standing| members.check_may_post(standing))?;

        let reader = &post.sender.map_or(Caller::System, Caller::User);
        let source = access(&self.database, reader, &original.conversation_id).await?;
        if source.tenant != target.tenant {
            return Err(Error::Conflict("forward: the two conversations are not of one tenant"));
        }
        let original =
            visible_message(&self.database, &self.signer, reader, (source.conversation, original.seq))
                .await?;
        if original.recalled_at.is_some() {
            return Err(Error::Conflict("forward: the message has been recalled"));
        }
        if original.is_streaming() {
            return Err(Error::Conflict("forward: the message is still being streamed"));
        }
        let files =
            self.files.copy_as_uploads(caller.key(), target.conversation, &original.attachments).await?;
        let first = ForwardedFrom { sender: original.sender, created_at: original.created_at };
        let message = NewMessage {
            body: MessageBody { text: original.text, metadata: original.metadata, mentions: Vec::new() },
            attachments: files.iter().map(|file| file.id.clone()).collect(),
            forwarded_from: original.forwarded_from.or(Some(first)),
            stream: original.stream.map(|stream| stream.state),
            ..post.message
        };
        Ok((Screened::Allowed(message), files))
    }
}
