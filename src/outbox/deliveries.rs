//! Runs the jobs of an app's endpoint, which may be slow, away for a day, or dislike one event.
//!
//! A refusal does not say which of those it is. So a refused job goes alone from then on, and is halved until each event
//! does, while the breaker holds an endpoint that takes nothing to one try a second. Only age makes a job dead.

use std::{collections::HashSet, time::Duration};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};

use super::{
    Bus, Destination, Job, Outbox,
    job::Lease,
    settler::Report,
    store::{self, Recorded, Setback},
    worker::{Cut, backoff, observed},
};
use crate::{
    model::{EventRef, Result},
    platform::{Gate, Txn},
    telemetry::metric,
};

const TRIES_AT_ONCE: usize = 8;
const BACKOFF_FIRST: Duration = Duration::from_secs(1);
const BACKOFF_MAX: Duration = Duration::from_secs(300);
/// Short, since the breaker is what spares an endpoint that is away.
const UNREACHED_BACKOFF_MAX: Duration = Duration::from_secs(5);
/// Up to this attempt, an endpoint that says that it is busy is believed.
const TRUSTING_ATTEMPTS: i64 = 2;

#[async_trait]
pub trait Receiver: Send + Sync {
    /// Fails only if the events cannot be read.
    async fn deliver(&self, events: &[EventRef]) -> Result<Delivery>;
}

/// The events that are not among the misses are done.
pub struct Delivery {
    /// False also if there was nothing to send.
    pub any_taken: bool,
    pub misses: Vec<Miss>,
}

pub struct Miss {
    pub events: HashSet<EventRef>,
    pub kind: MissKind,
    pub cause: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MissKind {
    /// There was too much for one try.
    Untried,
    /// No connection was made, so no event can be at fault.
    Unreached,
    /// It answered that it is overloaded or away.
    Busy,
    /// It answered with another error, or not in time.
    Refused,
}

type Parts<'a> = Vec<(Vec<EventRef>, Setback<'a>)>;

impl Outbox {
    /// Never ends. It may be dropped at any point, which leaves its jobs to their leases.
    pub async fn run_deliveries(&self, destination: Destination, receiver: &dyn Receiver) {
        loop {
            let jobs = self.gather(self.outward.receive(destination).await).await;
            let (jobs, late): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| self.has_time_for(job));
            self.release(&late, "its lease was too short by the time that the endpoint was free");
            let (together, alone): (Vec<_>, Vec<_>) =
                jobs.into_iter().partition(|job| job.lease.strikes == 0);
            let groups = [together.as_slice()].into_iter().chain(alone.chunks(1));
            let tries = Vec::from_iter(groups.map(|jobs| self.try_delivery(jobs, receiver)));
            stream::iter(tries).buffer_unordered(TRIES_AT_ONCE).collect::<()>().await;
            self.lanes[&destination].in_hand.lock().clear();
        }
    }

    /// A request that the lease cut short would be blamed on the endpoint, and repeated though it arrived.
    fn has_time_for(&self, job: &Job) -> bool {
        self.lease_left(job) > Some(self.settings.webhook_delivery.timeout_seconds.get())
    }

    fn release(&self, jobs: &[Job], cause: &str) {
        jobs.iter().for_each(|job| self.settler.note(job.lease.clone(), Report::Released(cause.to_owned())));
    }

    pub(super) async fn try_delivery(&self, jobs: &[Job], receiver: &dyn Receiver) {
        let Some(joined) = Job::joined(jobs) else { return };
        let destination = joined.lease.destination;
        let gate = self.breaker(destination).gate();
        match gate {
            Gate::Open(cause) => return self.release(jobs, &cause),
            _ if !self.has_time_for(&joined) => return self.release(jobs, "earlier jobs used its lease up"),
            _ => {}
        }
        let is_done = |delivery: &Result<Delivery>| {
            delivery.as_ref().is_ok_and(|delivery| delivery.misses.iter().all(|miss| miss.events.is_empty()))
        };
        let all = |kind, cause| vec![Miss { events: joined.events.iter().copied().collect(), kind, cause }];
        let misses =
            match observed(&joined, self.lease_time(), receiver.deliver(&joined.events), is_done).await {
                Ok(Ok(delivery)) => {
                    self.judge_endpoint(&joined, &delivery);
                    delivery.misses
                }
                Ok(Err(error)) if error.is_outage() => all(MissKind::Unreached, error.cause()),
                Ok(Err(error)) => all(MissKind::Refused, error.cause()),
                Err(Cut::TimedOut) => all(MissKind::Unreached, "its events were not read in time".to_owned()),
                Err(Cut::Panicked) => all(MissKind::Refused, "the delivery panicked".to_owned()),
            };
        if let Err(error) = self.carry_over(jobs, &misses).await {
            tracing::warn!(%destination, cause = error.cause(), "cannot record a try; its jobs come again when their leases end");
        }
    }

    fn judge_endpoint(&self, job: &Job, Delivery { any_taken, misses }: &Delivery) {
        let mut breaker = self.breaker(job.lease.destination);
        match misses.iter().find(|miss| miss.kind != MissKind::Untried) {
            _ if *any_taken => breaker.succeed(),
            // Its own backoff paces it. Were it to count, events that are always refused would hold back the others.
            Some(miss)
                if miss.kind == MissKind::Refused && job.lease.strikes > 0 && job.events.len() == 1 => {}
            Some(miss) => breaker.fail(&miss.cause),
            None => {}
        }
    }

    async fn carry_over(&self, jobs: &[Job], misses: &[Miss]) -> Result<()> {
        let mut unfinished = Vec::new();
        for job in jobs {
            let (parts, kind) = (
                Parts::from_iter(misses.iter().flat_map(|miss| parts_of(job, miss))),
                job.lease.destination.kind(),
            );
            if parts.is_empty() {
                metric::COMPLETED.add_to([kind], 1);
                self.settler.note(job.lease.clone(), Report::Done);
            } else {
                let is_struck = parts.iter().any(|(_, setback)| setback.strikes > 0);
                metric::RETRIES.add_to([kind, if is_struck { "rejected" } else { "unavailable" }], 1);
                unfinished.push((job, parts));
            }
        }
        let unfinished = &unfinished;
        let put_back = |txn: Txn| async move {
            let mut records = Vec::new();
            for (job, parts) in unfinished {
                records.push(match parts.as_slice() {
                    [(events, setback)] if events.len() == job.events.len() => {
                        Recorded::fenced_unless(store::set_back(&txn, &job.lease, setback).await?)
                    }
                    _ => store::split(&txn, job, parts).await?,
                });
            }
            Ok(records)
        };
        if !unfinished.is_empty() {
            self.database.transaction(put_back).await?.into_iter().for_each(Recorded::count);
        }
        Ok(())
    }
}

fn parts_of<'a>(job: &Job, miss: &'a Miss) -> Parts<'a> {
    let events = Vec::from_iter(job.events.iter().copied().filter(|event| miss.events.contains(event)));
    let part = |events: &[EventRef], retry_in, strikes| {
        (events.to_vec(), Setback { retry_in: Some(retry_in), strikes, takeovers: 0, error: &miss.cause })
    };
    let Lease { attempt, strikes, .. } = job.lease;
    let soon = backoff(BACKOFF_FIRST, UNREACHED_BACKOFF_MAX, attempt);
    match miss.kind {
        _ if events.is_empty() => Vec::new(),
        MissKind::Untried => vec![part(&events, Duration::ZERO, strikes)],
        MissKind::Unreached => vec![part(&events, soon, strikes)],
        MissKind::Busy if attempt <= TRUSTING_ATTEMPTS => vec![part(&events, soon, strikes)],
        _ if events.len() == 1 => {
            vec![part(&events, backoff(BACKOFF_FIRST, BACKOFF_MAX, strikes + 1), strikes + 1)]
        }
        _ => events.chunks(events.len().div_ceil(2)).map(|half| part(half, Duration::ZERO, 1)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::model::ReplicaId;

    #[test]
    fn a_miss_is_halved_or_waits_by_its_kind() {
        // Each part's size, strikes, and the most seconds that it may wait.
        for (kind, events, attempt, strikes, expected) in [
            (MissKind::Untried, 5, 1, 0, vec![(5, 0, 0)]),
            (MissKind::Unreached, 5, 1, 0, vec![(5, 0, 1)]),
            (MissKind::Unreached, 5, 99, 0, vec![(5, 0, 5)]),
            (MissKind::Busy, 5, 2, 0, vec![(5, 0, 2)]),
            (MissKind::Busy, 5, 3, 0, vec![(3, 1, 0), (2, 1, 0)]),
            (MissKind::Refused, 2, 1, 0, vec![(1, 1, 0), (1, 1, 0)]),
            (MissKind::Refused, 1, 99, 0, vec![(1, 1, 1)]),
            (MissKind::Refused, 1, 5, 4, vec![(1, 5, 16)]),
            (MissKind::Refused, 1, 99, 98, vec![(1, 99, 300)]),
        ] {
            let lease = Lease { attempt, strikes, ..Lease::first(Destination::Feed, ReplicaId::generate()) };
            let job = Job::new(lease, Instant::now(), (0..=events).map(|seq| (1, seq, 0).into()).collect());
            let miss = Miss { events: job.events[1..].iter().copied().collect(), kind, cause: String::new() };
            let parts = parts_of(&job, &miss);
            assert_eq!(parts.len(), expected.len());
            for ((events, setback), (size, strikes, seconds)) in parts.iter().zip(expected) {
                let longest = Duration::from_secs(seconds);
                assert_eq!((events.len(), setback.strikes), (size, strikes));
                assert!((longest / 2..=longest).contains(&setback.retry_in.unwrap()));
            }
        }
    }
}
