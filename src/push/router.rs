//! The consumer of `push` jobs: finds the recipients' connected devices, records, and only then hands over.
//!
//! A device that is not connected costs nothing here. It finds the events in its timeline when it returns.

use std::collections::BTreeMap;

use async_trait::async_trait;
use foldhash::{HashMap, fast::RandomState};
use futures_util::future::try_join_all;
use indexmap::IndexMap;

use super::{
    Push,
    ledger::Recording,
    mailbox::Rendered,
    relay::{HandOver, Notice, Parcel},
    routes::Route,
};
use crate::{
    model::{Addressed, Result, UserKey, UserSeq},
    outbox::{Consumer, Job, Outcome},
    platform::fault_point,
    telemetry::{Span, TraceParent},
};

/// The first sessions of a large job write while the rest is routed, and other jobs' calls to Redis go in between.
const USERS_PER_SLICE: usize = 128;

/// One user's `user_seq`s, with the index of each one's event.
type Owed = Vec<(UserSeq, usize)>;

/// A job's events, each rendered when it is first needed.
struct Load<'a> {
    events: &'a [&'a Addressed],
    rendered: Vec<Option<Rendered>>,
    crowded: bool,
}

fn head(owed: &Owed) -> UserSeq {
    owed.iter().map(|(user_seq, _)| *user_seq).max().unwrap_or_default()
}

#[async_trait]
impl Consumer for Push {
    async fn consume(&self, job: &Job) -> Outcome {
        self.route(job).await.unwrap_or_else(Outcome::from)
    }
}

impl Push {
    async fn route(&self, job: &Job) -> Result<Outcome> {
        let copies = job.fresh_copies();
        let are_copies = copies.is_some();
        let (read, faulty) =
            if are_copies { Default::default() } else { self.journal.addressed(job.events()).await? };
        let rejected = Vec::from_iter(faulty.into_iter().map(|(event, error)| (event, error.cause())));
        let events = copies.unwrap_or_else(|| read.iter().collect());
        // Both are begun, so that what needs no Redis happens even while it is away.
        let (fanned_out, announced) =
            tokio::join!(self.fan_out(&events), self.announce_channels(&events, are_copies));
        fanned_out.and(announced)?;
        Ok(if rejected.is_empty() { Outcome::Done } else { Outcome::Rejected(rejected) })
    }

    async fn announce_channels(&self, events: &[&Addressed], are_copies: bool) -> Result<()> {
        let mut by_channel = BTreeMap::<_, Vec<_>>::new();
        for event in events.iter().map(|addressed| &addressed.event).filter(|event| event.in_channel) {
            by_channel.entry(event.id.conversation).or_default().push(event);
        }
        let mut ends = Vec::new();
        for (channel, events) in by_channel {
            if are_copies {
                self.feed_copies(channel, &events);
            }
            ends.extend(events.iter().map(|event| (channel.0, event.id.seq.0)).max());
        }
        if ends.is_empty() { Ok(()) } else { self.tell_all(Notice::Grown(ends)).await }
    }

    async fn fan_out(&self, events: &[&Addressed]) -> Result<()> {
        // In the order of the events, so that one conversation has its message before the next is begun.
        let mut by_user = IndexMap::<UserKey, Owed, RandomState>::default();
        for (index, addressed) in events.iter().enumerate() {
            for &(user, user_seq) in &addressed.recipients {
                by_user.entry(user).or_default().push((user_seq, index));
            }
        }
        if by_user.is_empty() {
            return Ok(());
        }
        let heads = Notice::Heads(by_user.iter().map(|(user, owed)| (user.0, head(owed).0)).collect());
        let crowded = events.iter().any(|addressed| addressed.is_for_a_crowd());
        let mut load = Load { events, rendered: vec![None; events.len()], crowded };
        let slices = async {
            for users in Vec::from_iter(by_user).chunks(USERS_PER_SLICE) {
                self.reach(users, &mut load).await?;
            }
            Ok(())
        };
        tokio::try_join!(biased; self.tell_all(heads), slices).map(drop)
    }

    async fn reach(&self, users: &[(UserKey, Owed)], load: &mut Load<'_>) -> Result<()> {
        let Load { events, ref mut rendered, crowded } = *load;
        let routes = self.routes.lookup(&Vec::from_iter(users.iter().map(|(user, _)| *user))).await?;
        let mut targets: Vec<(UserKey, &Owed, &Route)> = Vec::with_capacity(users.len());
        for (user, owed) in users {
            targets.extend(routes.get(user).into_iter().flatten().map(|route| (*user, owed, route)));
        }
        let recording = |(_, owed, route): &(UserKey, &Owed, &Route)| {
            let entries = owed.iter().map(|&(user_seq, index)| (user_seq, events[index].event.id));
            Recording { device: route.device, cursor: UserSeq(0), entries: entries.collect() }
        };
        fault_point!("router.before_record");
        let mut span = Span::child("ledger", TraceParent::current());
        span.set("tidings.devices", targets.len() as i64);
        let recorded = self.ledger.record(&targets.iter().map(recording).collect::<Vec<_>>()).await;
        span.fail_if(recorded.is_err());
        let (window_ends, trace) = (recorded?, span.id());
        drop(span);
        fault_point!("router.after_record");

        let mut by_replica = HashMap::<_, HandOver>::default();
        for ((user, owed, route), window_end) in targets.into_iter().zip(window_ends) {
            // The session reads the rest from the timeline, under the full visibility rule.
            let mut copies = owed.clone();
            copies.retain(|&(user_seq, index)| {
                user_seq <= window_end && events[index].withheld.binary_search(&user).is_err()
            });
            let hand_over = by_replica.entry(&route.replica).or_insert_with(|| HandOver {
                events: vec![None; events.len()],
                parcels: Vec::new(),
                trace,
                crowded,
            });
            for &(_, index) in &copies {
                hand_over.events[index].get_or_insert_with(|| {
                    rendered[index].get_or_insert_with(|| (&events[index].event).into()).clone()
                });
            }
            let (device, connection) = (route.device.0, route.connection);
            hand_over.parcels.push(Parcel { user: user.0, device, connection, head: head(owed), copies });
        }
        let hand_overs: Vec<_> =
            by_replica.into_iter().map(|(replica, hand_over)| self.hand_over(replica, hand_over)).collect();
        try_join_all(hand_overs).await.map(drop)
    }
}
