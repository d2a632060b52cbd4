//! A batch of old messages as the caller wrote it, and the checks that need no database.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    config::Limits,
    journal::MessageBody,
    messages::draft::{Attachment, BodyKind, check_attachments, check_body},
    model::{
        ClientId, Emoji, Error, FileId, ForwardedFrom, RawMetadata, Result, StreamState, Timestamp, UserId,
    },
    text::same_reaction,
};

/// This bounds the time for which a batch holds up sends.
pub const MESSAGES_MAX: usize = 1000;
/// How far the caller's clock may be ahead of ours.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ImportBatch {
    /// Up to 1,000, oldest first.
    messages: Vec<OldMessage>,
}

/// A message needs `text`, `metadata` or `attachments`, unless it has `recalled_at` or `stream`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct OldMessage {
    /// Its id in the source, which is unique in the conversation.
    client_id: ClientId,
    /// Absent for a system message. Users who do not exist are created, and need not be members.
    sender: Option<UserId>,
    text: Option<String>,
    /// How a streamed message ended. Its text may then be empty, or as long as `limits.stream_bytes`.
    stream: Option<StreamState>,
    metadata: Option<RawMetadata>,
    mentions: Option<Vec<UserId>>,
    /// The system's uploads to this conversation.
    attachments: Option<Vec<Attachment>>,
    forwarded_from: Option<ForwardedFrom>,
    /// The `client_id` of the earlier message that it quotes.
    reply_to: Option<ClientId>,
    /// The `client_id` of its thread's root.
    thread: Option<ClientId>,
    /// The users who reacted with each emoji.
    #[schema(value_type = Option<HashMap<String, Vec<UserId>>>)]
    reactions: Option<BTreeMap<Emoji, Vec<UserId>>>,
    pinned: Option<bool>,
    created_at: Timestamp,
    edited_at: Option<Timestamp>,
    /// It keeps its place and its thread, and has no content.
    recalled_at: Option<Timestamp>,
    expires_at: Option<Timestamp>,
}

/// A message that has passed the limits.
pub struct CheckedMessage {
    /// Its place in the request.
    pub index: usize,
    pub client_id: ClientId,
    pub sender: Option<UserId>,
    pub body: MessageBody,
    pub stream: Option<StreamState>,
    pub attachments: Vec<FileId>,
    pub forwarded_from: Option<ForwardedFrom>,
    pub reply_to: Option<ClientId>,
    pub thread: Option<ClientId>,
    pub reactions: BTreeMap<Emoji, Vec<UserId>>,
    pub pinned: bool,
    pub created_at: Timestamp,
    pub edited_at: Option<Timestamp>,
    pub recalled_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
}

impl CheckedMessage {
    pub fn users(&self) -> impl Iterator<Item = &UserId> {
        let first_author = self.forwarded_from.iter().flat_map(|from| &from.sender);
        self.sender
            .iter()
            .chain(first_author)
            .chain(&self.body.mentions)
            .chain(self.reactions.values().flatten())
    }
}

impl ImportBatch {
    pub(super) fn check(self, limits: &Limits) -> Result<Vec<CheckedMessage>> {
        let count = self.messages.len();
        if count > MESSAGES_MAX {
            return Err(Error::TooLarge(format!("messages has {count}; the limit is {MESSAGES_MAX}")));
        }
        let check = |(index, message): (usize, OldMessage)| {
            message.check(index, limits).map_err(|error| of_message(index, error))
        };
        self.messages.into_iter().enumerate().map(check).collect()
    }
}

/// Says which message of the request an error is about.
pub fn of_message(index: usize, error: Error) -> Error {
    let placed = |detail| format!("messages[{index}]: {detail}");
    match error {
        Error::Invalid(detail) => Error::Invalid(placed(detail)),
        Error::TooLarge(detail) => Error::TooLarge(placed(detail)),
        Error::NotFound(detail) => Error::NotFound(placed(detail)),
        Error::LimitReached(detail) => Error::LimitReached(placed(detail)),
        other => other,
    }
}

impl OldMessage {
    fn check(self, index: usize, limits: &Limits) -> Result<CheckedMessage> {
        let Self {
            client_id, sender, reply_to, thread, created_at, edited_at, recalled_at, expires_at, ..
        } = self;
        let latest = Timestamp::now().plus(CLOCK_SKEW);
        let times =
            [("created_at", Some(created_at)), ("edited_at", edited_at), ("recalled_at", recalled_at)];
        if let Some((field, _)) = times.into_iter().find(|(_, time)| *time > Some(latest)) {
            return Err(Error::invalid(format!("{field}: it is in the future")));
        }
        if expires_at.is_some_and(|at| at <= created_at) {
            return Err(Error::invalid("expires_at: it must be after `created_at`"));
        }
        if self.stream == Some(StreamState::Open) {
            return Err(Error::invalid("stream: an imported stream must have ended"));
        }
        let metadata = self.metadata.map(|raw| raw.check(limits)).transpose()?;
        let attachments = check_attachments(self.attachments.unwrap_or_default(), limits)?;
        let body = MessageBody { text: self.text, metadata, mentions: self.mentions.unwrap_or_default() };
        let body = match recalled_at {
            None => check_body(body, BodyKind::of(self.stream.is_some(), !attachments.is_empty()), limits)?,
            Some(_) if body == MessageBody::default() && attachments.is_empty() => body,
            Some(_) => return Err(Error::invalid("a message with `recalled_at` can have no content")),
        };
        Ok(CheckedMessage {
            index,
            client_id,
            sender,
            body,
            stream: self.stream.filter(|_| recalled_at.is_none()),
            attachments,
            forwarded_from: self.forwarded_from.filter(|_| recalled_at.is_none()),
            reply_to,
            thread,
            reactions: check_reactions(self.reactions.unwrap_or_default(), limits)?,
            pinned: self.pinned.unwrap_or(false),
            created_at,
            edited_at,
            recalled_at,
            expires_at,
        })
    }
}

/// Merges the spellings of one emoji, as reacting does.
fn check_reactions(
    given: BTreeMap<Emoji, Vec<UserId>>,
    limits: &Limits,
) -> Result<BTreeMap<Emoji, Vec<UserId>>> {
    let limit = limits.message_emoji.get();
    let mut merged = BTreeMap::<Emoji, Vec<UserId>>::new();
    for (emoji, users) in given.into_iter().filter(|(_, users)| !users.is_empty()) {
        let same = merged.keys().find(|other| same_reaction(other.as_ref(), emoji.as_ref())).cloned();
        merged.entry(same.unwrap_or(emoji)).or_default().extend(users);
        if merged.len() > limit {
            return Err(Error::TooLarge(format!("reactions has more than {limit} emoji")));
        }
    }
    Ok(merged)
}
