use std::{fmt, sync::Arc};

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    ConversationId, ConversationKey, EventId, Message, Seq, Timestamp, UserId, UserKey, UserSeq, stored_enum,
};

/// Something that happened in a conversation.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Event {
    /// Opaque, and the same wherever this event appears.
    #[schema(value_type = String)]
    pub id: EventRef,
    #[serde(rename = "type")]
    pub kind: EventType,
    pub conversation_id: ConversationId,
    /// Absent from a private event, which only its own user gets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seq: Option<Seq>,
    /// Present when the event is read from a timeline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_seq: Option<UserSeq>,
    /// Null for the system.
    pub actor: Option<UserId>,
    pub at: Timestamp,
    /// Depends on `type`; empty if the reader may not see the event.
    #[schema(value_type = Object)]
    pub data: EventData,
    /// Its conversation was a channel by then.
    #[serde(skip)]
    pub in_channel: bool,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum EventData {
    Message {
        message: Arc<Message>,
        #[serde(skip_serializing_if = "Option::is_none")]
        thread_reply_count: Option<i64>,
    },
    Stored(Box<RawValue>),
    Invisible {},
}

stored_enum! {
    pub enum EventType {
        #[serde(rename = "message.created")]
        MessageCreated = 1,
        #[serde(rename = "conversation.created")]
        ConversationCreated = 2,
        #[serde(rename = "conversation.updated")]
        ConversationUpdated = 3,
        #[serde(rename = "conversation.dissolved")]
        ConversationDissolved = 4,
        #[serde(rename = "member.added")]
        MemberAdded = 5,
        #[serde(rename = "member.updated")]
        MemberUpdated = 6,
        #[serde(rename = "member.removed")]
        MemberRemoved = 7,
        #[serde(rename = "message.edited")]
        MessageEdited = 8,
        #[serde(rename = "message.recalled")]
        MessageRecalled = 9,
        #[serde(rename = "message.pinned")]
        MessagePinned = 10,
        #[serde(rename = "message.unpinned")]
        MessageUnpinned = 11,
        #[serde(rename = "reaction.added")]
        ReactionAdded = 12,
        #[serde(rename = "reaction.removed")]
        ReactionRemoved = 13,
        #[serde(rename = "read.updated")]
        ReadUpdated = 14,
        #[serde(rename = "settings.updated")]
        SettingsUpdated = 15,
        #[serde(rename = "messages.hidden")]
        MessagesHidden = 16,
        #[serde(rename = "history.cleared")]
        HistoryCleared = 17,
        /// A type that a later version wrote. It keeps its place in the log and the timeline, with no `data`.
        Unknown = 0,
    } else Unknown
}

/// The type of the event that only webhooks and the feed get. It is in no log.
pub const NOTICE_TYPE: &str = "message.notify";

impl EventType {
    pub fn is_private(self) -> bool {
        matches!(
            self,
            Self::ReadUpdated | Self::SettingsUpdated | Self::MessagesHidden | Self::HistoryCleared
        )
    }

    /// The feature level from which replicas can read it. A new type takes that of the migration that brings it.
    pub fn feature_level(self) -> i64 {
        use EventType::*;
        match self {
            MessageCreated
            | MessageEdited
            | MessageRecalled
            | MessagePinned
            | MessageUnpinned
            | MessagesHidden
            | ConversationCreated
            | ConversationUpdated
            | ConversationDissolved
            | MemberAdded
            | MemberUpdated
            | MemberRemoved
            | ReactionAdded
            | ReactionRemoved
            | ReadUpdated
            | SettingsUpdated
            | HistoryCleared => 1,
            Unknown => i64::MAX,
        }
    }

    /// Whether it raises the conversation's `member_version`.
    pub fn changes_membership(self) -> bool {
        use EventType::*;
        matches!(
            self,
            ConversationCreated
                | ConversationUpdated
                | ConversationDissolved
                | MemberAdded
                | MemberUpdated
                | MemberRemoved
        )
    }
}

impl fmt::Display for EventType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Points at an event without holding any of it. Its text form is the event's public id.
///
/// The time keeps ids distinct when a restore from backup gives the same `seq` out again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventRef {
    pub conversation: ConversationKey,
    pub seq: Seq,
    pub at: Timestamp,
}

impl EventRef {
    /// A private event is in no log, so its user's key, negated, stands where a conversation's would.
    pub fn private(user: UserKey, user_seq: UserSeq, at: Timestamp) -> Self {
        Self { conversation: ConversationKey(-user.0), seq: Seq(user_seq.0), at }
    }

    /// The notice about a new message, which has the message's `seq` negated.
    pub fn notice(self) -> Self {
        Self { seq: Seq(self.seq.0.saturating_neg()), ..self }
    }

    /// The message that a notice is about.
    pub fn as_notice(self) -> Option<Self> {
        (self.seq.0 < 0).then(|| self.notice())
    }

    pub fn as_private(self) -> Option<(UserKey, UserSeq)> {
        (self.conversation.0 < 0)
            .then(|| (UserKey(self.conversation.0.saturating_neg()), UserSeq(self.seq.0)))
    }
}

/// The form that is stored and sent between processes.
pub type EventNumbers = (i64, i64, i64);

impl From<EventRef> for EventNumbers {
    fn from(event: EventRef) -> Self {
        (event.conversation.0, event.seq.0, event.at.millis())
    }
}

impl From<EventNumbers> for EventRef {
    fn from((conversation, seq, at): EventNumbers) -> Self {
        Self { conversation: ConversationKey(conversation), seq: Seq(seq), at: Timestamp::from_millis(at) }
    }
}

impl fmt::Display for EventRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(message) = self.as_notice() {
            return write!(f, "{message}-n");
        }
        match self.as_private() {
            None => write!(f, "{:x}-{:x}-{:x}", self.at.millis(), self.conversation.0, self.seq.0),
            Some((user, user_seq)) => write!(f, "{:x}-u{:x}-{:x}", self.at.millis(), user.0, user_seq.0),
        }
    }
}

impl PartialEq<EventId> for EventRef {
    fn eq(&self, id: &EventId) -> bool {
        self.to_string() == id.to_string()
    }
}

impl Serialize for EventRef {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// More members or readers than this are a crowd, whose messages go their own way so as not to slow the others.
pub const CROWD: usize = 32;

/// An event with the timelines that it went into.
#[derive(Debug)]
pub struct Addressed {
    pub event: Event,
    pub recipients: Vec<(UserKey, UserSeq)>,
    /// Recipients, in key order, who must not be shown `event` on this evidence.
    pub withheld: Vec<UserKey>,
}

impl Addressed {
    pub fn is_for_a_crowd(&self) -> bool {
        self.recipients.len() > CROWD
    }
}
