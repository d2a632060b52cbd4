//! The consumer of `push` jobs. It finds the recipients' connected devices, records the events in their ledgers, and
//! only then hands the events to their sessions.
//!
//! A device that is not connected costs nothing here. It finds the events in its timeline when it returns.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use foldhash::{HashMap, fast::RandomState};
use futures_util::future::try_join_all;
use indexmap::IndexMap;

use super::{
    message::{DeviceDelivery, HandOver, RelayMessage},
    relay::Relay,
};
use crate::{
    journal::addressed_events,
    model::{AddressedEvent, Result, Seq, UrlSigner, UserKey, UserSeq},
    outbox::{Consumer, Job, Outcome},
    platform::{Database, fault_point},
    push::{
        channel_feeds::ChannelFeeds,
        ledger::{Ledger, Recording},
        mailbox::RenderedEvent,
        routes::{Route, Routes},
    },
    telemetry::{TraceParent, child_span, fail_if},
};

/// A large job is routed in slices of this size, so that its first sessions can write while the rest is routed, and
/// other jobs' Redis calls can run in between.
const USERS_PER_SLICE: usize = 128;

/// One user's `user_seq`s, with the index of each one's event.
type UserEvents = Vec<(UserSeq, usize)>;

/// A job's events, each rendered when it is first needed.
struct JobEvents<'a> {
    events: &'a [&'a AddressedEvent],
    rendered: Vec<Option<RenderedEvent>>,
    is_large: bool,
}

fn head(entries_of_user: &UserEvents) -> UserSeq {
    entries_of_user.iter().map(|(user_seq, _)| *user_seq).max().unwrap_or_default()
}

pub struct FanOut {
    pub database: Database,
    pub signer: UrlSigner,
    pub routes: Arc<dyn Routes>,
    pub ledger: Arc<dyn Ledger>,
    pub relay: Arc<Relay>,
    pub feeds: Arc<ChannelFeeds>,
}

#[async_trait]
impl Consumer for FanOut {
    async fn consume(&self, job: &Job) -> Outcome {
        self.route(job).await.unwrap_or_else(Outcome::from)
    }
}

impl FanOut {
    async fn route(&self, job: &Job) -> Result<Outcome> {
        let (mut payloads, uncached) = job.split_by_payload();
        let (mut read, mut faulty) = addressed_events(&self.database, &self.signer, &uncached).await?;
        // A slow read can outlast the payloads.
        if !payloads.is_empty() && !job.is_fresh() {
            payloads = &[];
            (read, faulty) = addressed_events(&self.database, &self.signer, &job.events).await?;
        }
        let rejected = Vec::from_iter(faulty.into_iter().map(|(event, error)| (event, error.cause())));
        let events = Vec::from_iter(payloads.iter().map(|payload| &payload.addressed).chain(&read));
        // Run both to completion, so that the local work, which needs no Redis, is done even if Redis is unavailable.
        let (fanned_out, announced) =
            tokio::join!(self.fan_out(&events), self.announce_channels(&events, payloads.len()));
        fanned_out.and(announced)?;
        Ok(if rejected.is_empty() { Outcome::Done } else { Outcome::Rejected(rejected) })
    }

    /// The first `cached` of the events are payloads, which the channels' feeds can take without a read.
    async fn announce_channels(&self, events: &[&AddressedEvent], cached: usize) -> Result<()> {
        let mut by_channel = BTreeMap::<_, (Seq, Vec<_>)>::new();
        for (index, AddressedEvent { event, .. }) in events.iter().enumerate() {
            if let Some(seq) = event.seq.filter(|_| event.in_channel) {
                let (end, messages) = by_channel.entry(event.conversation).or_default();
                *end = seq.max(*end);
                messages.extend((index < cached).then_some((seq, event)));
            }
        }
        let mut ends = Vec::new();
        for (channel, (end, messages)) in by_channel {
            self.feeds.add_committed(channel, &messages);
            ends.push((channel, end));
        }
        if ends.is_empty() { Ok(()) } else { self.relay.broadcast(RelayMessage::ChannelEnds(ends)).await }
    }

    async fn fan_out(&self, events: &[&AddressedEvent]) -> Result<()> {
        // Users stay in the order of the events, so that one conversation's recipients are served before the next
        // one's.
        let mut by_user = IndexMap::<UserKey, UserEvents, RandomState>::default();
        for (index, addressed) in events.iter().enumerate() {
            for &(user, user_seq) in &addressed.recipients {
                by_user.entry(user).or_default().push((user_seq, index));
            }
        }
        if by_user.is_empty() {
            return Ok(());
        }
        let heads = RelayMessage::Heads(
            by_user.iter().map(|(user, entries_of_user)| (*user, head(entries_of_user))).collect(),
        );
        let is_large = events.iter().any(|addressed| addressed.is_large_fan_out());
        let mut load = JobEvents { events, rendered: vec![None; events.len()], is_large };
        let slices = async {
            for users in Vec::from_iter(by_user).chunks(USERS_PER_SLICE) {
                self.route_slice(users, &mut load).await?;
            }
            Ok(())
        };
        tokio::try_join!(biased; self.relay.broadcast(heads), slices).map(drop)
    }

    async fn route_slice(&self, users: &[(UserKey, UserEvents)], load: &mut JobEvents<'_>) -> Result<()> {
        let JobEvents { events, ref mut rendered, is_large } = *load;
        let routes = self.routes.lookup(&Vec::from_iter(users.iter().map(|(user, _)| *user))).await?;
        let mut targets: Vec<(UserKey, &UserEvents, &Route)> = Vec::with_capacity(users.len());
        for (user, entries_of_user) in users {
            targets
                .extend(routes.get(user).into_iter().flatten().map(|route| (*user, entries_of_user, route)));
        }
        let recording = |(_, entries_of_user, route): &(UserKey, &UserEvents, &Route)| {
            let entries = entries_of_user.iter().map(|&(user_seq, index)| (user_seq, events[index].event.id));
            Recording { device: route.device, cursor: UserSeq(0), entries: entries.collect() }
        };
        fault_point!("router.before_record");
        let span = child_span!("ledger", TraceParent::current(), tidings.devices = targets.len() as i64);
        let recorded = self.ledger.record(&targets.iter().map(recording).collect::<Vec<_>>()).await;
        fail_if(&span, recorded.is_err());
        let window_ends = recorded?;
        let trace = TraceParent::of(&span);
        drop(span);
        fault_point!("router.after_record");

        let mut by_replica = HashMap::<_, HandOver>::default();
        for ((user, entries_of_user, route), window_end) in targets.into_iter().zip(window_ends) {
            // Attach payloads only for events that are in the window and not withheld from this user. The session reads
            // the others from the timeline, under the full visibility rule.
            let mut payloads = entries_of_user.clone();
            payloads.retain(|&(user_seq, index)| {
                user_seq <= window_end && events[index].withheld.binary_search(&user).is_err()
            });
            let hand_over = by_replica.entry(&route.replica).or_insert_with(|| HandOver {
                events: vec![None; events.len()],
                deliveries: Vec::new(),
                trace,
                is_large,
            });
            for &(_, index) in &payloads {
                hand_over.events[index].get_or_insert_with(|| {
                    rendered[index].get_or_insert_with(|| (&events[index].event).into()).clone()
                });
            }
            let Route { device, connection, .. } = *route;
            hand_over.deliveries.push(DeviceDelivery {
                user,
                device,
                connection,
                head: head(entries_of_user),
                payloads,
            });
        }
        let hand_overs: Vec<_> = by_replica
            .into_iter()
            .map(|(replica, hand_over)| self.relay.hand_over(replica, hand_over))
            .collect();
        try_join_all(hand_overs).await.map(drop)
    }
}
