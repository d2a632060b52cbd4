//! Carries messages to the replica that has a session, over Redis channels.
//!
//! A message may be lost. Its events are in the ledger before it is sent, and a replica whose subscription broke compares
//! all its sessions with SQL.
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

/// For what has no route: long polls, channels and watches.
const EVERY_REPLICA: &str = "replicas";
/// Redis drops a subscriber that falls a few MiB behind. Past this, the sessions read the events themselves.
const MESSAGE_BYTES_MAX: usize = 1 << 20;

pub struct Relay {
    /// `None` if routes never lead to another replica.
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
            // The routes' next renewal reports a gap, and by then it is safe to publish them again.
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

    /// This replica hears it at once, even with Redis away.
    pub async fn tell_all(&self, message: RelayMessage) -> Result<()> {
        let relayed = self.redis.as_ref().map(|redis| (redis, encode(&(&self.local.replica, &message))));
        self.local.act_on(message);
        match relayed {
            Some((redis, bytes)) => redis.publish(EVERY_REPLICA, bytes).await,
            None => Ok(()),
        }
    }

    /// Prompts every replica's presence to look at this user. The periodic look makes up for a prompt that is lost.
    pub async fn tell_presence(&self, user: UserKey) {
        let _ = self.tell_all(RelayMessage::Presence(user)).await;
    }

    fn relay_to(&self, replica: &ReplicaId) -> Option<&Redis> {
        self.redis.as_ref().filter(|_| replica != &self.local.replica)
    }

    fn hear(&self, bytes: &[u8]) {
        match postcard::from_bytes::<(ReplicaId, RelayMessage)>(bytes) {
            Ok((sender, _)) if sender == self.local.replica => {}
            // The sender may have gone on to a history in which the same keys are other users'.
            Ok((_, message)) if !self.database.is_verified() => self.local.act_on(message.without_content()),
            Ok((_, message)) => self.local.act_on(message),
            Err(_) => self.local.route_keeper.ask_for_refresh(),
        }
    }
}
