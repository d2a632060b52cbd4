//! Carries messages between replicas over Redis pub/sub.
//!
//! A message may be lost. That is safe because its events are recorded in the ledger before it is sent, and a replica
//! whose subscription broke compares all its sessions with SQL.
//!
//! Long polls and channels have no routes, which would cost two writes for each poll, and for each channel of each
//! connection. Instead each job tells every replica which timelines and channels grew, at a few bytes each.

use std::sync::Arc;

use super::{
    local::LocalDelivery,
    message::{HandOver, RelayMessage, encode},
};
use crate::{
    model::{ReplicaId, Result, Timestamp, UserKey},
    platform::{Database, Redis, Subscription},
    telemetry::metric,
};

/// The broadcast channel, for receivers that have no route: long polls, channel followers and presence watches.
const EVERY_REPLICA: &str = "replicas";
/// Redis disconnects a subscriber that falls a few MiB behind. Payloads that total more than this are therefore left
/// out, and the sessions read the events from SQL.
const MESSAGE_BYTES_MAX: usize = 1 << 20;

pub struct Relay {
    /// `None` without Redis, when every route leads to this replica.
    pub redis: Option<Redis>,
    pub database: Database,
    pub local: LocalDelivery,
}

fn channel_of(replica: &ReplicaId) -> String {
    format!("sessions:{replica}")
}

impl Relay {
    pub fn subscriptions(self: &Arc<Self>) -> [Subscription; 2] {
        [channel_of(&self.local.replica), EVERY_REPLICA.to_owned()].map(|channel| {
            let relay = self.clone();
            // A gap in the subscription is ignored here. The next renewal of the route lease reports it, and by then it
            // is safe to publish the routes again.
            Subscription {
                channel,
                hear: Box::new(move |message| message.into_iter().for_each(|bytes| relay.hear(bytes))),
            }
        })
    }

    pub async fn hand_over(&self, replica: &ReplicaId, hand_over: HandOver) -> Result<()> {
        if self.relay_to(replica).is_none() {
            self.local.accept(hand_over);
            return Ok(());
        }
        let bytes: usize = hand_over.events.iter().flatten().map(|event| event.json.len()).sum();
        let hand_over = if bytes > MESSAGE_BYTES_MAX { hand_over.without_payloads() } else { hand_over };
        metric::RELAYED.add(1);
        self.tell(replica, RelayMessage::HandOver { sent_at: Timestamp::now().millis(), hand_over }).await
    }

    pub async fn tell(&self, replica: &ReplicaId, message: RelayMessage) -> Result<()> {
        let Some(redis) = self.relay_to(replica) else {
            self.local.act_on(message);
            return Ok(());
        };
        redis.publish(&channel_of(replica), encode(&(&self.local.replica, message))).await
    }

    /// Broadcasts a message. This replica handles it at once, even while Redis is unavailable.
    pub async fn broadcast(&self, message: RelayMessage) -> Result<()> {
        let relayed = self.redis.as_ref().map(|redis| (redis, encode(&(&self.local.replica, &message))));
        self.local.act_on(message);
        match relayed {
            Some((redis, bytes)) => redis.publish(EVERY_REPLICA, bytes).await,
            None => Ok(()),
        }
    }

    /// Asks every replica to check this user's presence. If the message is lost, the periodic check finds the change.
    pub async fn tell_presence(&self, user: UserKey) {
        let _ = self.broadcast(RelayMessage::Presence(user)).await;
    }

    fn relay_to(&self, replica: &ReplicaId) -> Option<&Redis> {
        self.redis.as_ref().filter(|_| replica != &self.local.replica)
    }

    fn hear(&self, bytes: &[u8]) {
        match postcard::from_bytes::<(ReplicaId, RelayMessage)>(bytes) {
            Ok((sender, _)) if sender == self.local.replica => {}
            // Until the database is verified, ignore content: the sender may already be in a new epoch, in which the
            // same keys belong to other users.
            Ok((_, message)) if !self.database.is_verified() => self.local.act_on(message.without_content()),
            Ok((_, message)) => self.local.act_on(message),
            Err(_) => self.local.route_keeper.ask_for_refresh(),
        }
    }
}
