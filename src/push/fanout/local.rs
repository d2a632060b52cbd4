//! Handles a relay message on this replica, whether it was sent by this replica or by another.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{
    message::{DeviceDelivery, HandOver, RelayMessage},
    route_keeper::RouteKeeper,
    waker::PacedWaker,
};
use crate::{
    messages::PieceQueue,
    model::{ReplicaId, Timestamp, UserKey, UserSeq},
    push::{channel_feeds::ChannelFeeds, long_poll::Polls, mailbox::Mailboxes, routes::Route},
};

/// Payloads older than this, such as those that a frozen replica receives when it resumes, are dropped. The session
/// then reads the events from SQL, with its user's current permissions.
const PAYLOADS_GOOD_FOR: Duration = Duration::from_millis(500);

pub struct LocalDelivery {
    pub replica: ReplicaId,
    pub mailboxes: Arc<Mailboxes>,
    pub waker: Arc<PacedWaker>,
    pub polls: Arc<Polls>,
    pub feeds: Arc<ChannelFeeds>,
    pub route_keeper: Arc<RouteKeeper>,
    pub presence_changes: Arc<PresenceChanges>,
    /// Text for the followers of channels, whose right to see it has yet to be checked.
    pub channel_pieces: PieceQueue,
}

impl LocalDelivery {
    pub fn act_on(&self, message: RelayMessage) {
        match message {
            RelayMessage::HandOver { sent_at, hand_over } => {
                let fresh = Timestamp::now().since(Timestamp::from_millis(sent_at)) < PAYLOADS_GOOD_FOR;
                self.accept(if fresh { hand_over } else { hand_over.without_payloads() });
            }
            RelayMessage::Dismiss { device, connection } => {
                let mailbox = self.mailboxes.get(device);
                mailbox
                    .filter(|mailbox| mailbox.route.connection <= connection)
                    .inspect(|mailbox| mailbox.replace());
            }
            RelayMessage::Heads(heads) => {
                self.polls.wake(heads);
            }
            RelayMessage::ChannelEnds(ends) => self.feeds.announce(ends),
            RelayMessage::Signal { devices, frame } => {
                devices
                    .into_iter()
                    .filter_map(|device| self.mailboxes.get(device))
                    .for_each(|mailbox| mailbox.signal(&frame));
            }
            RelayMessage::ChannelSignal { channel, sender, frame } => {
                let followers = self.feeds.followers(channel);
                followers
                    .iter()
                    .filter(|mailbox| mailbox.user != sender)
                    .for_each(|mailbox| mailbox.signal(&frame));
            }
            RelayMessage::Presence(user) => self.presence_changes.add(user),
            RelayMessage::ChannelPiece(piece) => self.channel_pieces.add(piece),
            RelayMessage::Unknown => {}
        }
    }

    pub fn accept(&self, HandOver { events, deliveries, trace, is_large }: HandOver) {
        let mut to_wake = Vec::with_capacity(deliveries.len());
        let copy = |(user_seq, index): (UserSeq, usize)| Some((user_seq, events.get(index)?.clone()?));
        for DeviceDelivery { user, device, connection, head, payloads } in deliveries {
            // Check the user too: after a database rollback, an old route may name a device key that now belongs to
            // another user.
            match self.mailboxes.get(device).filter(|mailbox| mailbox.user == user) {
                Some(mailbox) => {
                    trace.inspect(|trace| mailbox.trace(head, *trace));
                    if mailbox.put(head, payloads.into_iter().filter_map(copy)) {
                        to_wake.push(mailbox);
                    }
                }
                // The route is stale. A Redis that is rolled back brings back routes that were withdrawn.
                None if self.route_keeper.is_shared => {
                    let route = Route { device, connection, replica: self.replica.clone() };
                    self.route_keeper.withdraw_later(user, route);
                }
                None => {}
            }
        }
        self.waker.wake(to_wake, is_large);
    }
}

/// The users who have connected or disconnected, on any replica, since the presence tracker last took the set.
#[derive(Default)]
pub struct PresenceChanges(Mutex<BTreeSet<UserKey>>);

impl PresenceChanges {
    /// Past this limit a change is dropped, and the periodic check of all watched users finds it instead.
    const USERS_MAX: usize = 100_000;

    fn add(&self, user: UserKey) {
        let mut users = self.0.lock();
        if users.len() < Self::USERS_MAX {
            users.insert(user);
        }
    }

    pub fn take(&self) -> BTreeSet<UserKey> {
        std::mem::take(&mut self.0.lock())
    }
}
