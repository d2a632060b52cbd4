//! The messages that replicas send each other about sessions, long polls, channels and presence.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        ConnectionNumber, ConversationKey, DeviceKey, LogPosition, StreamPiece, TimelinePosition, UserKey,
        UserSeq,
    },
    push::mailbox::RenderedEvent,
    telemetry::TraceParent,
};

/// Replicas of different versions exchange these messages. A variant may be added just before `Unknown`, but existing
/// variants must not change.
#[derive(Serialize, Deserialize)]
pub enum RelayMessage {
    HandOver {
        sent_at: i64,
        hand_over: HandOver,
    },
    /// The device's connections up to this number have been replaced.
    Dismiss {
        device: DeviceKey,
        connection: ConnectionNumber,
    },
    /// The new heads of users' timelines, which wake long polls.
    Heads(Vec<TimelinePosition>),
    /// The new ends of channels' logs.
    ChannelEnds(Vec<LogPosition>),
    Signal {
        devices: Vec<DeviceKey>,
        frame: Arc<str>,
    },
    ChannelSignal {
        channel: ConversationKey,
        sender: UserKey,
        frame: Arc<str>,
    },
    /// One of this user's connections has begun or ended.
    Presence(UserKey),
    /// Text that was appended to a stream in a channel.
    ChannelPiece(StreamPiece),
    /// A message from a newer version. This variant must stay last, and is never sent.
    #[serde(other)]
    Unknown,
}

/// One job's events for the sessions of one replica.
#[derive(Serialize, Deserialize)]
pub struct HandOver {
    /// Indexed by the event's position in its job. An entry is `None` if no session on the replica needs its payload.
    pub events: Vec<Option<RenderedEvent>>,
    pub deliveries: Vec<DeviceDelivery>,
    pub trace: Option<TraceParent>,
    /// Whether any of the events is a large fan-out, in which case the sessions are woken a few at a time.
    pub is_large: bool,
}

#[derive(Serialize, Deserialize)]
pub struct DeviceDelivery {
    pub user: UserKey,
    pub device: DeviceKey,
    pub connection: ConnectionNumber,
    pub head: UserSeq,
    /// The `user_seq` of each payload for this device, with its index in [`HandOver::events`].
    pub payloads: Vec<(UserSeq, usize)>,
}

/// Serialises a message. On the wire, each message is preceded by the id of the replica that sent it.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("a message can always be written to memory")
}

impl RelayMessage {
    /// Strips payloads and signals, leaving only the parts that prompt a read of the database.
    pub fn without_content(self) -> Self {
        match self {
            Self::HandOver { sent_at, hand_over } => {
                Self::HandOver { sent_at, hand_over: hand_over.without_payloads() }
            }
            Self::Signal { .. } | Self::ChannelSignal { .. } | Self::ChannelPiece(_) => Self::Unknown,
            prompt => prompt,
        }
    }
}

impl HandOver {
    pub fn without_payloads(self) -> Self {
        Self { events: Vec::new(), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ReplicaId, Seq};

    #[test]
    fn a_later_versions_notice_is_passed_over() {
        let heard = postcard::from_bytes::<(ReplicaId, RelayMessage)>(&[1, b'r', 99, 1, 2, 3]);
        assert!(matches!(heard, Ok((_, RelayMessage::Unknown))));
    }

    #[test]
    fn the_format_never_changes() {
        let deliveries = vec![DeviceDelivery {
            user: UserKey(5),
            device: DeviceKey(1),
            connection: ConnectionNumber(6),
            head: UserSeq(2),
            payloads: vec![(UserSeq(2), 1)],
        }];
        let hand_over = HandOver {
            events: vec![None, Some(RenderedEvent { json: "{}".into(), at: 4 })],
            deliveries,
            trace: None,
            is_large: true,
        };
        let expected = [0, 6, 2, 0, 1, 2, b'{', b'}', 8, 1, 10, 2, 12, 4, 1, 4, 1, 0, 1];
        assert_eq!(encode(&RelayMessage::HandOver { sent_at: 3, hand_over }), expected);
        assert_eq!(
            encode(&RelayMessage::Dismiss { device: DeviceKey(1), connection: ConnectionNumber(2) }),
            [1, 2, 4]
        );
        assert_eq!(
            encode(&("r", RelayMessage::ChannelEnds(vec![(ConversationKey(1), Seq(2))]))),
            [1, b'r', 3, 1, 2, 4]
        );
        assert_eq!(
            encode(&RelayMessage::Signal { devices: vec![DeviceKey(1)], frame: "x".into() }),
            [4, 1, 2, 1, b'x']
        );
        assert_eq!(
            encode(&RelayMessage::ChannelSignal {
                channel: ConversationKey(1),
                sender: UserKey(2),
                frame: "x".into()
            }),
            [5, 2, 4, 1, b'x']
        );
        assert_eq!(encode(&RelayMessage::Presence(UserKey(1))), [6, 2]);
        assert_eq!(encode(&RelayMessage::Heads(vec![(UserKey(1), UserSeq(2))])), [2, 1, 2, 4]);
    }
}
