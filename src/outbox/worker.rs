//! Runs jobs, and decides what becomes of one that fails.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use super::{
    Consumer, Job, Outbox, Outcome,
    claimer::SUSPECT_TAKEOVERS,
    job::Lease,
    settler::Report,
    store::{self, Setback},
};
use crate::{
    model::{EventRef, Result},
    platform::{Gate, Txn, fault_point},
    telemetry::{Span, metric},
};

const BACKOFF_FIRST: Duration = Duration::from_millis(100);
const BACKOFF_MAX: Duration = Duration::from_secs(5);
const KILLED_WORKER: &str = "its worker kept stopping before it finished";

impl Outbox {
    /// Shares the cost of a call among several jobs. False unless all are done: then each must have its own try.
    pub(super) async fn work_together(&self, jobs: &[Job], consumer: &dyn Consumer) -> bool {
        let Some(joined) = Job::joined(jobs).filter(|job| !self.breaker(job.lease.destination).is_failing())
        else {
            return false;
        };
        let Some(time_left) = self.lease_left(&joined) else { return false };
        // The other half is for those tries, or one job that hangs would keep the rest from ever finishing.
        let done = matches!(run(&joined, consumer, time_left / 2).await, Outcome::Done);
        if done {
            metric::COMPLETED.add_to([joined.lease.destination.kind()], jobs.len());
            jobs.iter().for_each(|job| self.settler.note(job.lease.clone(), Report::Done));
        }
        done
    }

    pub(super) async fn work(&self, job: &Job, consumer: &dyn Consumer) -> Result<()> {
        let settle = |report| {
            self.settler.note(job.lease.clone(), report);
            Ok(())
        };
        let Some(time_left) = self.lease_left(job) else {
            return settle(Report::Released("its lease ended before a worker was free".to_owned()));
        };
        if let Gate::Open(cause) = self.breaker(job.lease.destination).gate() {
            return settle(Report::Released(cause.to_string()));
        }
        if job.suspect && !self.admit_suspect(job).await? {
            return Ok(());
        }

        let destination = job.lease.destination.kind();
        let outcome = run(job, consumer, time_left).await;
        match &outcome {
            Outcome::Unavailable(cause) => self.breaker(job.lease.destination).fail(cause),
            _ => self.breaker(job.lease.destination).succeed(),
        }

        let faulty = match outcome {
            Outcome::Done => {
                metric::COMPLETED.add_to([destination], 1);
                // A suspect's is recorded before the next job runs, which may be the one that kills the process.
                let recorded =
                    job.suspect && self.record(std::slice::from_ref(&job.lease), &Report::Done).await.is_ok();
                return if recorded { Ok(()) } else { settle(Report::Done) };
            }
            Outcome::Unavailable(cause) => {
                metric::RETRIES.add_to([destination, "unavailable"], 1);
                return settle(Report::Postponed {
                    cause,
                    retry_in: backoff(BACKOFF_FIRST, BACKOFF_MAX, job.lease.attempt),
                });
            }
            Outcome::Rejected(faulty) => faulty,
            Outcome::Failed(error) => job.events.iter().map(|event| (*event, error.clone())).collect(),
        };
        self.strike(job, &faulty).await
    }

    pub(super) fn lease_left(&self, job: &Job) -> Option<Duration> {
        self.lease_time().checked_sub(job.leased_at.elapsed())
    }

    /// A crash leaves no result, so a suspect's strike is written before it runs, and only a single event
    /// runs: bystanders that were in flight with the culprit then come to no harm.
    async fn admit_suspect(&self, job: &Job) -> Result<bool> {
        if job.events.len() > 1 {
            let part = |event: &EventRef| {
                let retry_in = Some(Duration::ZERO);
                (
                    vec![*event],
                    Setback { retry_in, strikes: 0, takeovers: SUSPECT_TAKEOVERS, error: KILLED_WORKER },
                )
            };
            self.split(job, job.events.iter().map(part).collect()).await?;
            return Ok(false);
        }
        if job.lease.strikes >= self.settings.outbox.tries.signed() {
            self.bury(&job.lease, KILLED_WORKER).await?;
            return Ok(false);
        }
        let strike = |txn: Txn| async move { store::strike_ahead(&txn, &job.lease).await };
        self.database.transaction(strike).await
    }

    async fn strike(&self, job: &Job, faulty: &[(EventRef, String)]) -> Result<()> {
        let strikes = job.lease.strikes + 1;
        let setback = |error, may_die: bool| {
            let dead = may_die && strikes >= self.settings.outbox.tries.signed();
            Setback {
                retry_in: (!dead).then(|| backoff(BACKOFF_FIRST, BACKOFF_MAX, strikes)),
                strikes,
                takeovers: 0,
                error,
            }
        };
        match (job.events.as_slice(), faulty) {
            ([_], [(_, error)]) => self.set_back(&job.lease, setback(error, true)).await,
            // An event dies only of a try that it had to itself.
            _ => {
                self.split(
                    job,
                    faulty.iter().map(|(event, error)| (vec![*event], setback(error, false))).collect(),
                )
                .await
            }
        }
    }

    pub(super) async fn bury(&self, lease: &Lease, error: &str) -> Result<()> {
        self.set_back(lease, Setback { retry_in: None, strikes: lease.strikes, takeovers: 0, error }).await
    }

    async fn set_back(&self, lease: &Lease, setback: Setback<'_>) -> Result<()> {
        let setback = &setback;
        let update = |txn: Txn| async move { store::set_back(&txn, lease, setback).await };
        if !self.database.transaction(update).await? {
            metric::FENCED.add(1);
            return Ok(());
        }
        let (job, destination, cause) = (lease.job.0, lease.destination.kind(), setback.error);
        if setback.retry_in.is_some() {
            metric::RETRIES.add_to([destination, "rejected"], 1);
            tracing::debug!(job, destination, cause, "a job will be tried again");
        } else {
            metric::DEATHS.add_to([destination], 1);
            tracing::error!(job, destination, cause, "a job is dead; see /admin/v1/outbox?state=dead");
        }
        Ok(())
    }

    async fn split(&self, job: &Job, parts: Vec<(Vec<EventRef>, Setback<'_>)>) -> Result<()> {
        let parts = &parts;
        let split = |txn: Txn| async move { store::split(&txn, job, parts).await };
        self.database.transaction(split).await?.count();
        tracing::warn!(job = job.lease.job.0, events = parts.len(), "split failing events off a job");
        Ok(())
    }
}

async fn run(job: &Job, consumer: &dyn Consumer, time_limit: Duration) -> Outcome {
    let outcome =
        observed(job, time_limit, consumer.consume(job), |outcome| matches!(outcome, Outcome::Done));
    outcome.await.unwrap_or_else(|cut| match cut {
        Cut::Panicked => Outcome::Failed("the consumer panicked".to_owned()),
        Cut::TimedOut => Outcome::Unavailable("the consumer did not finish within the lease".to_owned()),
    })
}

/// Why a try has no result.
pub(super) enum Cut {
    Panicked,
    TimedOut,
}

/// One try at a job of any destination: bounded, traced and timed.
pub(super) async fn observed<T>(
    job: &Job,
    time_limit: Duration,
    work: impl Future<Output = T>,
    is_done: fn(&T) -> bool,
) -> Result<T, Cut> {
    let destination = job.lease.destination.kind();
    fault_point!(format!("job.before_work.{destination}"));
    let started = Instant::now();
    let mut span = Span::child("job", job.trace);
    span.set("messaging.destination.name", destination);
    span.set("tidings.attempt", job.lease.attempt);
    let outcome = timeout(time_limit, span.around(AssertUnwindSafe(work).catch_unwind())).await;
    let outcome = outcome.map_or(Err(Cut::TimedOut), |caught| caught.map_err(|_| Cut::Panicked));
    span.fail_if(!outcome.as_ref().is_ok_and(is_done));
    metric::HANDLING_TIME.record_in([destination], started.elapsed().as_secs_f64());
    drop(span);
    fault_point!(format!("job.after_work.{destination}"));
    outcome
}

/// Doubles with each try up to a cap. The jitter keeps jobs that failed together from returning together.
pub(super) fn backoff(first: Duration, longest: Duration, tries: i64) -> Duration {
    let doubled = first * (1 << (tries - 1).clamp(0, 16));
    doubled.min(longest).mul_f64(rand::random_range(0.5..=1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_grows_to_its_cap() {
        for (tries, ceiling) in [(1, 100), (2, 200), (4, 800), (7, 5000), (i64::MAX, 5000)] {
            assert!(
                (ceiling / 2..=ceiling).contains(&backoff(BACKOFF_FIRST, BACKOFF_MAX, tries).as_millis()),
                "{tries}"
            );
        }
    }
}
