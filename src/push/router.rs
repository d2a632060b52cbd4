//! The consumer of `push` jobs: finds the recipients' connected devices, records, and only then hands over.
//!
//! A device that is not connected costs nothing here. It finds the events in its timeline when it returns.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use futures_util::future::try_join_all;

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

#[async_trait]
impl Consumer for Push {
    async fn consume(&self, job: &Job) -> Outcome {
        self.route(job).await.unwrap_or_else(Outcome::from)
    }
}

impl Push {
    async fn route(&self, job: &Job) -> Result<Outcome> {
        let mut rejected = Vec::new();
        let events: Arc<[Addressed]> = match job.fresh_copies() {
            Some(copies) => copies,
            None => {
                let (sound, faulty) = self.journal.addressed(job.events()).await?;
                rejected.extend(faulty.into_iter().map(|(event, error)| (event, error.cause())));
                sound.into()
            }
        };
        // Both are begun, so that what needs no Redis happens even while it is away.
        let (fanned_out, announced) = tokio::join!(self.fan_out(&events), self.announce_channels(&events));
        fanned_out.and(announced)?;
        Ok(if rejected.is_empty() { Outcome::Done } else { Outcome::Rejected(rejected) })
    }

    async fn announce_channels(&self, events: &[Addressed]) -> Result<()> {
        let in_channels = events.iter().map(|addressed| &addressed.event).filter(|event| event.in_channel);
        // A job has each conversation's events in order, so the last is kept.
        let ends: HashMap<_, _> =
            in_channels.map(|event| (event.id.conversation.0, event.id.seq.0)).collect();
        if ends.is_empty() { Ok(()) } else { self.tell_all(Notice::Grown(ends.into_iter().collect())).await }
    }

    async fn fan_out(&self, events: &[Addressed]) -> Result<()> {
        // For each user: their `user_seq`s, and the index of each one's event.
        let mut by_user = HashMap::<UserKey, Vec<(UserSeq, usize)>>::new();
        for (index, addressed) in events.iter().enumerate() {
            for &(user, user_seq) in &addressed.recipients {
                by_user.entry(user).or_default().push((user_seq, index));
            }
        }
        if by_user.is_empty() {
            return Ok(());
        }
        let head =
            |owed: &[(UserSeq, usize)]| owed.iter().map(|(user_seq, _)| *user_seq).max().unwrap_or_default();
        let heads = Notice::Heads(by_user.iter().map(|(user, owed)| (user.0, head(owed).0)).collect());
        let users: Vec<_> = by_user.keys().copied().collect();
        let ((), routes) = tokio::try_join!(biased; self.tell_all(heads), self.routes.lookup(&users))?;

        let targets: Vec<_> =
            routes.iter().flat_map(|(user, routes)| routes.iter().map(|route| (*user, route))).collect();
        let recording = |&(user, route): &(UserKey, &Route)| {
            let entries = by_user[&user].iter().map(|&(user_seq, index)| (user_seq, events[index].event.id));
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

        let mut rendered: Vec<Option<Rendered>> = vec![None; events.len()];
        let mut by_replica = HashMap::<_, HandOver>::new();
        for ((user, route), window_end) in targets.into_iter().zip(window_ends) {
            // The session reads the rest from the timeline, under the full visibility rule.
            let mut copies = by_user[&user].clone();
            copies.retain(|&(user_seq, index)| {
                user_seq <= window_end && events[index].withheld.binary_search(&user).is_err()
            });
            let hand_over =
                by_replica.entry(&route.replica).or_insert_with(|| HandOver { trace, ..HandOver::default() });
            hand_over.events.resize(events.len(), None);
            for &(_, index) in &copies {
                hand_over.events[index].get_or_insert_with(|| {
                    rendered[index].get_or_insert_with(|| (&events[index].event).into()).clone()
                });
            }
            let (device, connection, head) = (route.device.0, route.connection, head(&by_user[&user]));
            hand_over.parcels.push(Parcel { user: user.0, device, connection, head, copies });
        }
        let hand_overs: Vec<_> =
            by_replica.into_iter().map(|(replica, hand_over)| self.hand_over(replica, hand_over)).collect();
        try_join_all(hand_overs).await.map(drop)
    }
}
