//! Acts on a relay message in this replica, whether it came from here or from another.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{
    message::{DeviceDelivery, HandOver, RelayMessage},
    route_keeper::RouteKeeper,
    waker::PacedWaker,
};
use crate::{
    model::{ReplicaId, Timestamp, UserKey, UserSeq},
    push::{channel_feeds::ChannelFeeds, long_poll::Polls, mailbox::Mailboxes, routes::Route},
};

/// Older payloads, as a frozen replica finds on waking, are read again with the reader's rights as they then are.
const PAYLOADS_GOOD_FOR: Duration = Duration::from_millis(500);

pub struct LocalDelivery {
    pub replica: ReplicaId,
    pub mailboxes: Arc<Mailboxes>,
    pub waker: Arc<PacedWaker>,
    pub polls: Arc<Polls>,
    pub feeds: Arc<ChannelFeeds>,
    pub route_keeper: Arc<RouteKeeper>,
    pub presence_changes: Arc<PresenceChanges>,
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
            RelayMessage::Grown(ends) => self.feeds.announce(ends),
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
            RelayMessage::Unknown => {}
        }
    }

    pub fn accept(&self, HandOver { events, deliveries, trace, is_large }: HandOver) {
        let mut to_wake = Vec::with_capacity(deliveries.len());
        let copy = |(user_seq, index): (UserSeq, usize)| Some((user_seq, events.get(index)?.clone()?));
        for DeviceDelivery { user, device, connection, head, payloads } in deliveries {
            // A route can outlive a database that has gone back and given the device's key to another user.
            match self.mailboxes.get(device).filter(|mailbox| mailbox.user == user) {
                Some(mailbox) => {
                    trace.inspect(|trace| mailbox.trace(head, *trace));
                    if mailbox.put(head, payloads.into_iter().filter_map(copy)) {
                        to_wake.push(mailbox);
                    }
                }
                // A Redis that returns to an earlier state brings back routes that were withdrawn.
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

/// The users who have connected or disconnected, on any replica, since presence last asked.
#[derive(Default)]
pub struct PresenceChanges(Mutex<BTreeSet<UserKey>>);

impl PresenceChanges {
    /// Past this, a change is left to the periodic look at everyone who is watched.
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
