//! What replicas tell each other about sessions, long polls, channels and presence, over Redis channels.
//!
//! A notice may be lost. Its events are in the ledger before it is sent, and a replica whose subscription
//! broke compares all its sessions with SQL.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Push, mailbox::Rendered, routes::Route};
use crate::{
    model::{ConversationKey, DeviceKey, ReplicaId, Result, Seq, Timestamp, UserKey, UserSeq},
    platform::{Redis, Subscription},
    telemetry::{TraceParent, metric},
};

/// For what has no route: long polls, channels and watches.
const EVERY_REPLICA: &str = "replicas";
/// Redis drops a subscriber that falls a few MiB behind. Past this, the sessions read the events themselves.
const NOTICE_BYTES_MAX: usize = 1 << 20;
/// Older copies, as a frozen replica finds on waking, are read again with the reader's rights as they then are.
const COPIES_GOOD_FOR: Duration = Duration::from_millis(500);

pub struct Relay(pub Redis);

/// Replicas of different versions read these, so a variant may be added before `Unknown` and none may change.
#[derive(Serialize, Deserialize)]
pub(super) enum Notice {
    HandOver {
        sent_at: i64,
        hand_over: HandOver,
    },
    /// The device's connections up to this number have been replaced.
    Dismiss {
        device: i64,
        connection: i64,
    },
    /// Users and their timelines' heads.
    Heads(Vec<(i64, i64)>),
    /// Channels, and how far their logs have come.
    Grown(Vec<(i64, i64)>),
    Signal {
        devices: Vec<i64>,
        frame: Arc<str>,
    },
    ChannelSignal {
        channel: i64,
        sender: i64,
        frame: Arc<str>,
    },
    /// One of this user's connections has begun or ended.
    Presence(i64),
    /// A later version's notice. It stays last, and is never sent.
    #[serde(other)]
    Unknown,
}

/// One job's events for the sessions of one replica.
#[derive(Serialize, Deserialize)]
pub(super) struct HandOver {
    /// By the event's place in its job. `None` if no session here gets a copy.
    pub events: Vec<Option<Rendered>>,
    pub parcels: Vec<Parcel>,
    pub trace: Option<TraceParent>,
    /// Some event has a crowd of recipients.
    pub crowded: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Parcel {
    pub user: i64,
    pub device: i64,
    pub connection: i64,
    pub head: UserSeq,
    /// With the place of each in `events`.
    pub copies: Vec<(UserSeq, usize)>,
}

fn channel_of(replica: &ReplicaId) -> String {
    format!("sessions:{replica}")
}

/// On the wire, a notice follows the id of the replica that sent it.
fn encode(notice: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(notice).expect("a notice can always be written to memory")
}

impl Push {
    pub fn subscriptions(self: &Arc<Self>) -> [Subscription; 2] {
        [channel_of(self.replica()), EVERY_REPLICA.to_owned()].map(|channel| {
            let push = self.clone();
            // The routes' next renewal reports a gap, and by then it is safe to publish them again.
            Subscription {
                channel,
                hear: Box::new(move |message| message.into_iter().for_each(|bytes| push.hear(bytes))),
            }
        })
    }

    pub(super) async fn hand_over(&self, replica: &ReplicaId, hand_over: HandOver) -> Result<()> {
        if self.relay_to(replica).is_none() {
            self.accept(hand_over);
            return Ok(());
        }
        let bytes: usize = hand_over.events.iter().flatten().map(|event| event.json.len()).sum();
        let hand_over = if bytes > NOTICE_BYTES_MAX { hand_over.without_copies() } else { hand_over };
        metric::RELAYED.add(1);
        self.tell(replica, Notice::HandOver { sent_at: Timestamp::now().millis(), hand_over }).await
    }

    pub(super) async fn tell(&self, replica: &ReplicaId, notice: Notice) -> Result<()> {
        let Some(Relay(redis)) = self.relay_to(replica) else {
            self.act_on(notice);
            return Ok(());
        };
        redis.publish(&channel_of(replica), encode(&(self.replica(), notice))).await
    }

    /// This replica hears it at once, even with Redis away.
    pub(super) async fn tell_all(&self, notice: Notice) -> Result<()> {
        let relayed = self.relay.as_ref().map(|Relay(redis)| (redis, encode(&(self.replica(), &notice))));
        self.act_on(notice);
        match relayed {
            Some((redis, bytes)) => redis.publish(EVERY_REPLICA, bytes).await,
            None => Ok(()),
        }
    }

    fn relay_to(&self, replica: &ReplicaId) -> Option<&Relay> {
        self.relay.as_ref().filter(|_| replica != self.replica())
    }

    fn hear(&self, bytes: &[u8]) {
        match postcard::from_bytes::<(ReplicaId, Notice)>(bytes) {
            Ok((sender, _)) if sender == *self.replica() => {}
            // The sender may have gone on to a history in which the same keys are other users'.
            Ok((_, notice)) if !self.database.is_verified() => self.act_on(notice.without_content()),
            Ok((_, notice)) => self.act_on(notice),
            Err(_) => self.upkeep.ask_for_rejoin(),
        }
    }

    fn act_on(&self, notice: Notice) {
        match notice {
            Notice::HandOver { sent_at, hand_over } => {
                let fresh = Timestamp::now().since(Timestamp::from_millis(sent_at)) < COPIES_GOOD_FOR;
                self.accept(if fresh { hand_over } else { hand_over.without_copies() });
            }
            Notice::Dismiss { device, connection } => {
                let mailbox = self.mailboxes.get(DeviceKey(device));
                mailbox
                    .filter(|mailbox| mailbox.route.connection <= connection)
                    .inspect(|mailbox| mailbox.replace());
            }
            Notice::Heads(heads) => {
                self.polls.wake(heads.into_iter().map(|(user, head)| (UserKey(user), UserSeq(head))));
            }
            Notice::Grown(ends) => {
                self.feeds.announce(ends.into_iter().map(|(key, seq)| (ConversationKey(key), Seq(seq))))
            }
            Notice::Signal { devices, frame } => {
                devices
                    .into_iter()
                    .filter_map(|device| self.mailboxes.get(DeviceKey(device)))
                    .for_each(|mailbox| mailbox.signal(&frame));
            }
            Notice::ChannelSignal { channel, sender, frame } => {
                let followers = self.feeds.followers(ConversationKey(channel));
                followers
                    .iter()
                    .filter(|mailbox| mailbox.user.0 != sender)
                    .for_each(|mailbox| mailbox.signal(&frame));
            }
            Notice::Presence(user) => self.watches.prompt(UserKey(user)),
            Notice::Unknown => {}
        }
    }

    fn accept(&self, HandOver { events, parcels, trace, crowded }: HandOver) {
        let mut to_wake = Vec::with_capacity(parcels.len());
        let copy = |(user_seq, index): (UserSeq, usize)| Some((user_seq, events.get(index)?.clone()?));
        for Parcel { user, device, connection, head, copies } in parcels {
            // A route can outlive a database that has gone back and given the device's key to another user.
            match self.mailboxes.get(DeviceKey(device)).filter(|mailbox| mailbox.user.0 == user) {
                Some(mailbox) => {
                    trace.inspect(|trace| mailbox.trace(head, *trace));
                    if mailbox.put(head, copies.into_iter().filter_map(copy)) {
                        to_wake.push(mailbox);
                    }
                }
                // A Redis that returns to an earlier state brings back routes that were withdrawn.
                None if self.relay.is_some() => {
                    let route =
                        Route { device: DeviceKey(device), connection, replica: self.replica().clone() };
                    self.withdraw_later(UserKey(user), route);
                }
                None => {}
            }
        }
        self.crowd.wake(to_wake, crowded);
    }
}

impl Notice {
    /// Leaves only what prompts a session to read the database.
    fn without_content(self) -> Self {
        match self {
            Self::HandOver { sent_at, hand_over } => {
                Self::HandOver { sent_at, hand_over: hand_over.without_copies() }
            }
            Self::Signal { .. } | Self::ChannelSignal { .. } => Self::Unknown,
            prompt => prompt,
        }
    }
}

impl HandOver {
    fn without_copies(self) -> Self {
        Self { events: Vec::new(), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_versions_notice_is_passed_over() {
        let heard = postcard::from_bytes::<(ReplicaId, Notice)>(&[1, b'r', 99, 1, 2, 3]);
        assert!(matches!(heard, Ok((_, Notice::Unknown))));
    }

    #[test]
    fn the_format_never_changes() {
        let parcels = vec![Parcel {
            user: 5,
            device: 1,
            connection: 6,
            head: UserSeq(2),
            copies: vec![(UserSeq(2), 1)],
        }];
        let hand_over = HandOver {
            events: vec![None, Some(Rendered { json: "{}".into(), at: 4 })],
            parcels,
            trace: None,
            crowded: true,
        };
        let expected = [0, 6, 2, 0, 1, 2, b'{', b'}', 8, 1, 10, 2, 12, 4, 1, 4, 1, 0, 1];
        assert_eq!(encode(&Notice::HandOver { sent_at: 3, hand_over }), expected);
        assert_eq!(encode(&Notice::Dismiss { device: 1, connection: 2 }), [1, 2, 4]);
        assert_eq!(encode(&("r", Notice::Grown(vec![(1, 2)]))), [1, b'r', 3, 1, 2, 4]);
        assert_eq!(encode(&Notice::Signal { devices: vec![1], frame: "x".into() }), [4, 1, 2, 1, b'x']);
        assert_eq!(
            encode(&Notice::ChannelSignal { channel: 1, sender: 2, frame: "x".into() }),
            [5, 2, 4, 1, b'x']
        );
        assert_eq!(encode(&Notice::Presence(1)), [6, 2]);
        assert_eq!(encode(&Notice::Heads(vec![(1, 2)])), [2, 1, 2, 4]);
    }
}
