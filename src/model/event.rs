//! Events, their types, and their recipients.

use std::{fmt, sync::Arc, time::Duration};

use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    column::stored_enum,
    event_ref::EventRef,
    ids::{ConversationId, ConversationKey, Seq, TimelinePosition, UserId, UserKey, UserSeq},
    message::Message,
    time::Timestamp,
};

/// Something that happened in a conversation, or to one user.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Event {
    /// Opaque, and the same wherever this event appears.
    #[schema(value_type = String)]
    pub id: EventRef,
    #[serde(rename = "type")]
    pub kind: EventType,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(required, value_type = ConversationId)]
    pub conversation_id: Option<ConversationId>,
    /// Absent from a private event, which only its own user gets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seq: Option<Seq>,
    /// Present when the event is read from a timeline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_seq: Option<UserSeq>,
    /// Null for the system.
    #[schema(required)]
    pub actor: Option<UserId>,
    pub at: Timestamp,
    /// Depends on `type`; empty if the reader may not see the event.
    #[schema(value_type = Object)]
    pub data: EventData,
    #[serde(skip)]
    pub conversation: ConversationKey,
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

impl EventData {
    pub fn message(&self) -> Option<&Message> {
        if let Self::Message { message, .. } = self { Some(message) } else { None }
    }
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
        #[serde(rename = "history.expired")]
        HistoryExpired = 18,
        #[serde(rename = "history.imported")]
        HistoryImported = 19,
        #[serde(rename = "messages.purged")]
        MessagesPurged = 20,
        #[serde(rename = "contact.updated")]
        ContactUpdated = 21,
        #[serde(rename = "moderation.updated")]
        ModerationUpdated = 22,
        /// A type that a later version wrote. It keeps its place in the log and the timeline, with no `data`.
        Unknown = 0,
    } else Unknown
}

/// The event type of an offline notice. Only webhooks and the feed get it, and it is not stored in any log.
pub const NOTICE_TYPE: &str = "message.notify";

/// The event type of a new report. It too is only for webhooks and the feed, since members must not learn of it.
pub const REPORT_TYPE: &str = "report.created";

impl EventType {
    pub fn is_private(self) -> bool {
        self.changes_own_view() || matches!(self, Self::ContactUpdated | Self::ModerationUpdated)
    }

    /// Whether it is a private event that can change its user's unread counts.
    pub fn changes_own_view(self) -> bool {
        matches!(
            self,
            Self::ReadUpdated | Self::SettingsUpdated | Self::MessagesHidden | Self::HistoryCleared
        )
    }

    /// Whether only devices get it, and no webhook or feed.
    pub fn is_only_for_devices(self) -> bool {
        self.is_private() || self == Self::HistoryImported
    }

    /// The feature level from which replicas can read this type. A new type takes the version of the migration that
    /// introduces it.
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
            HistoryExpired => 5,
            HistoryImported => 7,
            MessagesPurged | ContactUpdated | ModerationUpdated => 8,
            Unknown => i64::MAX,
        }
    }

    /// Whether an event of this type raises the conversation's `member_version`.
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

/// The sessions of a fan-out to more members or readers than this are woken a few at a time.
pub const LARGE_FAN_OUT: usize = 32;
/// Conversations with more members than this have their own writer, and their jobs run beside the others, so that they
/// do not hold the others up.
pub const HUGE_FAN_OUT: usize = 256;

/// An event with its position in each recipient's timeline.
#[derive(Debug)]
pub struct AddressedEvent {
    pub event: Event,
    pub recipients: Vec<TimelinePosition>,
    /// The recipients, sorted by key, who were not confirmed as allowed to see the event. They must not be given this
    /// copy of it, and read it from their own timelines under the visibility rule.
    pub withheld: Vec<UserKey>,
}

impl AddressedEvent {
    pub fn is_large_fan_out(&self) -> bool {
        self.recipients.len() > LARGE_FAN_OUT
    }
}

/// Longer than all the caches between a commit and a socket keep a new message.
const CACHED_AT_MOST: Duration = Duration::from_secs(3);

/// An event as the transaction that wrote it has it.
pub struct CommittedEvent {
    pub addressed: AddressedEvent,
    pub actor: UserKey,
}

impl CommittedEvent {
    /// Whether every recipient could see the event at its commit, so that it can be delivered without being read back.
    /// That is not so for a change to a message, which a recipient may have hidden or joined too late to see, nor for a
    /// message that could expire while it is cached.
    pub fn is_visible_to_all(&self) -> bool {
        let Event { kind, at, data, .. } = &self.addressed.event;
        match data {
            EventData::Message { message, .. } if *kind == EventType::MessageCreated => {
                message.expires_at.is_none_or(|expiry| expiry.since(*at) > CACHED_AT_MOST)
            }
            _ => kind.is_private(),
        }
    }
}
