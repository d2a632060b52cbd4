//! A message as the API returns it.

use std::{collections::BTreeMap, ops::Not};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    file::SignedFile,
    ids::{ClientId, ConversationId, Emoji, Seq, UserId},
    metadata::Metadata,
    stream::{Stream, StreamState},
    time::Timestamp,
};

/// A message, addressed by its conversation and `seq`. Fields that are null, empty or false are left out.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Message {
    pub conversation_id: ConversationId,
    pub seq: Seq,
    /// The last event that this copy reflects.
    pub updated_seq: Seq,
    pub kind: MessageKind,
    /// Null for a system message.
    pub sender: Option<UserId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<ClientId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Present if it was sent with `streaming`. `text` is then always present, and has the text so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<Stream>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Metadata>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mentions: Vec<UserId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<SignedFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forwarded_from: Option<ForwardedFrom>,
    /// The message that it quotes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<Seq>,
    /// The root of the thread that it is a reply in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<Seq>,
    /// Of the thread that it is the root of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_count: Option<i64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reactions: BTreeMap<Emoji, i64>,
    /// The caller's own. Never in events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub my_reactions: Vec<Emoji>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub pinned: bool,
    pub created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edited_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recalled_at: Option<Timestamp>,
    /// It was recalled by a purge, and is in no page of the history.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub purged: bool,
    /// From then on it is in no answer, and a client should drop it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
}

/// Who first wrote a forwarded message, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ForwardedFrom {
    /// Null for a system message.
    pub sender: Option<UserId>,
    pub created_at: Timestamp,
}

impl Message {
    pub fn is_streaming(&self) -> bool {
        self.stream.is_some_and(|stream| stream.state == StreamState::Open)
    }

    /// Whether it has nothing to show, as a stream that was stopped before its first word.
    pub fn is_empty(&self) -> bool {
        self.text.as_ref().is_none_or(String::is_empty)
            && self.metadata.is_none()
            && self.attachments.is_empty()
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= Timestamp::now())
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MessageKind {
    User,
    System,
}

impl MessageKind {
    pub fn sent_by(sender: Option<&UserId>) -> Self {
        if sender.is_some() { Self::User } else { Self::System }
    }
}
