//! A send as the client wrote it, and the checks that need no database.

use std::collections::HashSet;

use aws_lc_rs::digest::{Context, SHA256};
use indexmap::IndexSet;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    config::Limits,
    journal::{MessageBody, NewMessage},
    model::{
        ClientId, ConversationId, Error, FileId, Metadata, RawMetadata, Result, Seq, StreamState, UserId,
        check_size,
    },
};

/// The width of `events.request_hash`.
const HASH_BYTES: usize = 16;

/// A message needs `text`, `metadata` or `attachments`, or else `forward` or `streaming`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    text: Option<String>,
    /// Give one, and the send is safe to repeat.
    client_id: Option<ClientId>,
    metadata: Option<RawMetadata>,
    mentions: Option<Vec<UserId>>,
    /// Uploads to this conversation, of the sender's own. Each can be in one message.
    attachments: Option<Vec<Attachment>>,
    /// A message to copy, with its files.
    pub(super) forward: Option<Original>,
    /// The message that it quotes.
    reply_to: Option<Seq>,
    /// The root of the thread to reply in.
    thread: Option<Seq>,
    /// Causes no push notification and no `message.notify`.
    silent: Option<bool>,
    /// Opens a stream, to which the author then appends text.
    streaming: Option<bool>,
    /// For the system only: send in this user's name.
    pub(super) sender: Option<UserId>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Attachment {
    id: FileId,
}

/// A message that the sender may see.
#[derive(Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Original {
    pub(super) conversation_id: ConversationId,
    pub(super) seq: Seq,
}

impl Draft {
    /// A forwarded message comes back without its content, which has yet to be copied.
    pub(super) fn check(self, limits: &Limits) -> Result<NewMessage> {
        let metadata = self.metadata.map(|raw| raw.check(limits)).transpose()?;
        let attachments = check_attachments(self.attachments.unwrap_or_default(), limits)?;
        let body = MessageBody { text: self.text, metadata, mentions: self.mentions.unwrap_or_default() };
        let stream = self.streaming.unwrap_or(false).then_some(StreamState::Open);
        let body = match self.forward {
            None => {
                // More than this must come in appends, whose rate limit counts bytes.
                check_size("text", body.text.as_ref().map_or(0, String::len), limits.text_bytes.get())?;
                check_body(body, BodyKind::of(stream.is_some(), !attachments.is_empty()), limits)?
            }
            Some(_) if body == MessageBody::default() && attachments.is_empty() && stream.is_none() => body,
            Some(_) => {
                return Err(Error::invalid(
                    "forward: it goes with no `text`, `metadata`, `mentions`, `attachments` or `streaming`",
                ));
            }
        };
        let Self { client_id, reply_to, thread, forward, .. } = self;
        let silent = self.silent.unwrap_or(false);
        let mut message = NewMessage {
            client_id,
            request_hash: None,
            body,
            attachments,
            reply_to,
            thread,
            silent,
            forwarded_from: None,
            stream,
        };
        message.request_hash = message.client_id.is_some().then(|| request_hash(&message, forward));
        Ok(message)
    }
}

/// What decides how much text a body may have, and whether it may have none.
#[derive(Clone, Copy, PartialEq)]
pub enum BodyKind {
    Plain,
    WithFiles,
    Streamed,
}

impl BodyKind {
    pub fn of(is_streamed: bool, has_files: bool) -> Self {
        match (is_streamed, has_files) {
            (true, _) => Self::Streamed,
            (false, true) => Self::WithFiles,
            (false, false) => Self::Plain,
        }
    }
}

/// Validates the body of a new or edited message, and drops empty metadata and duplicate mentions.
pub fn check_body(mut body: MessageBody, kind: BodyKind, limits: &Limits) -> Result<MessageBody> {
    let (text, limit) = match kind {
        BodyKind::Streamed => (body.text.get_or_insert_default().as_str(), limits.stream_bytes),
        _ => (body.text.as_deref().unwrap_or_default(), limits.text_bytes),
    };
    check_size("text", text.len(), limit.get())?;
    body.metadata.take_if(|json| json.is_empty());
    if text.is_empty() && body.metadata.is_none() && kind == BodyKind::Plain {
        return Err(Error::invalid("a message needs `text`, `metadata` or `attachments`"));
    }
    let mut seen = HashSet::new();
    body.mentions.retain(|user| seen.insert(user.clone()));
    check_mentions(&body.mentions, limits).map(|()| body)
}

pub fn check_mentions(mentions: &[UserId], limits: &Limits) -> Result<()> {
    let count = mentions.len();
    let limit = limits.mentions.get();
    if count > limit {
        return Err(Error::TooLarge(format!("mentions has {count} users; the limit is {limit}")));
    }
    Ok(())
}

/// Drops duplicate attachments and checks their number.
pub fn check_attachments(given: Vec<Attachment>, limits: &Limits) -> Result<Vec<FileId>> {
    let files: IndexSet<_> = given.into_iter().map(|attachment| attachment.id).collect();
    let count = files.len();
    let limit = limits.attachments.get();
    if count > limit {
        return Err(Error::TooLarge(format!("attachments has {count} files; the limit is {limit}")));
    }
    Ok(Vec::from_iter(files))
}

/// Hashes a request, to tell a retry from a reused `client_id`. Hashes are stored, so this must stay stable. Empty
/// fields are skipped, so adding a field later changes no existing hash.
fn request_hash(
    NewMessage { body, attachments, reply_to, thread, stream, .. }: &NewMessage,
    forward: Option<Original>,
) -> Vec<u8> {
    let number = |seq: &Option<Seq>| seq.map(|seq| seq.0.to_string()).unwrap_or_default();
    let mut hash = Context::new(&SHA256);
    for (tag, field) in [
        (b't', body.text.as_deref().unwrap_or_default()),
        (b'm', &body.metadata.as_ref().map(Metadata::canonical).unwrap_or_default()),
        // A newline is a safe separator, since ids cannot contain control characters.
        (b'@', &body.mentions.iter().map(|user| format!("{user}\n")).collect::<String>()),
        (b'q', &number(reply_to)),
        (b'r', &number(thread)),
        (b'f', &attachments.iter().map(|file| format!("{file}\n")).collect::<String>()),
        (b's', if stream.is_some() { "1" } else { "" }),
        (
            b'w',
            &forward
                .map(|original| format!("{}\n{}", original.conversation_id, original.seq.0))
                .unwrap_or_default(),
        ),
    ] {
        if !field.is_empty() {
            hash.update(&[tag]);
            hash.update(&(field.len() as u64).to_le_bytes());
            hash.update(field.as_bytes());
        }
    }
    hash.finish().as_ref()[..HASH_BYTES].to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(json: &str) -> String {
        let message = serde_json::from_str::<Draft>(json).unwrap().check(&Limits::default()).unwrap();
        message.request_hash.unwrap().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    #[test]
    fn the_hash_follows_the_meaning_of_a_request_and_never_changes() {
        let plain = hash(r#"{"client_id":"k","text":"hi"}"#);
        assert_eq!(plain, "2cdfaedb830ac0c69a7504513737e52e");
        let others = [r#""mentions":["1"]"#, r#""reply_to":1"#, r#""thread":1"#, r#""mentions":[]"#];
        let others = others.map(|field| hash(&format!(r#"{{"client_id":"k","text":"hi",{field}}}"#)));
        assert_eq!((HashSet::from(others.clone()).len(), &others[3]), (4, &plain));
        assert_eq!(plain, hash(r#"{"text":"h\u0069","metadata":{},"client_id":"k"}"#));
        assert_eq!(
            hash(r#"{"client_id":"k","metadata":{"a":1,"b":2}}"#),
            hash(r#"{"client_id":"k","text":"","metadata":{"b":2, "a":1}}"#)
        );
        assert_ne!(
            hash(r#"{"client_id":"k","metadata":{"a":1}}"#),
            hash(r#"{"client_id":"k","text":"{\"a\":1}"}"#)
        );
    }
}
