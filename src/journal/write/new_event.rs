//! The types in which callers describe an event to be appended.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::model::{
    ClientId, ConversationId, ConversationKey, EventRef, EventType, FileFacts, FileId, ForwardedFrom,
    Metadata, Seq, StreamState, User, UserId, UserKey,
};

/// An event that has no number yet.
pub struct NewEvent<'a> {
    pub conversation: ConversationKey,
    pub conversation_id: &'a ConversationId,
    /// `None` is the system.
    pub actor: Option<&'a User>,
    /// Distinct users, whose timelines get the event.
    pub recipients: &'a [UserKey],
    pub in_channel: bool,
    pub content: EventContent<'a>,
}

pub enum EventContent<'a> {
    Message(&'a NewMessage, MessageLinks),
    Change(Change),
}

/// A message that has passed the size limits.
#[derive(Serialize, Deserialize)]
pub struct NewMessage {
    pub client_id: Option<ClientId>,
    /// Distinguishes a retry from a different request that reuses the `client_id`.
    pub request_hash: Option<Vec<u8>>,
    pub body: MessageBody,
    pub attachments: Vec<FileId>,
    pub reply_to: Option<Seq>,
    pub thread: Option<Seq>,
    pub silent: bool,
    pub forwarded_from: Option<ForwardedFrom>,
    /// A new stream is open. A forwarded copy of one has the state in which that ended.
    pub stream: Option<StreamState>,
}

impl NewMessage {
    pub fn opens_stream(&self) -> bool {
        self.stream == Some(StreamState::Open)
    }
}

/// The editable content of a message, already checked against the limits.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct MessageBody {
    pub text: Option<String>,
    pub metadata: Option<Metadata>,
    pub mentions: Vec<UserId>,
}

/// What a new message refers to, resolved under its conversation's lock.
#[derive(Default)]
pub struct MessageLinks {
    pub mentioned: Vec<UserKey>,
    pub files: Vec<FileFacts>,
    /// The user who first wrote a forwarded message.
    pub first_author: Option<UserKey>,
    /// The system sent it, in its own name or a user's.
    pub by_system: bool,
    /// The number of replies in the message's thread, including this one.
    pub thread_reply_count: Option<i64>,
}

/// Any event in a log but a new message.
pub struct Change {
    pub kind: EventType,
    pub data: Box<RawValue>,
    /// The event is visible only to those who may see this message.
    pub about: Option<Seq>,
    /// The user that this event removes from the conversation. They may always see the event.
    pub removed: Option<UserKey>,
    /// The streamed message that this event finishes, unless that is silent.
    pub audible: Option<Audible>,
}

/// A message that causes offline notices and push notifications.
#[derive(Clone, Copy)]
pub struct Audible {
    pub message: EventRef,
    pub has_mentions: bool,
}

impl Change {
    pub fn new(kind: EventType, data: &impl Serialize) -> Self {
        let data = serde_json::value::to_raw_value(data).expect("event data has only string keys");
        Self { kind, data, about: None, removed: None, audible: None }
    }
}
