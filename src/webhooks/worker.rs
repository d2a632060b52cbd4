//! Runs the jobs of one webhook, and reschedules the events that its endpoint did not accept. These jobs never go
//! through the broker.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};

use super::retry::{Parts, Undelivered, UndeliveredKind, plan_retries};
use crate::{
    model::{EventRef, Result},
    outbox::{Job, JobResult, Lane, Recorded, TryAborted, observed, reschedule, split_job},
    platform::{Database, Gate, Txn},
    telemetry::metric,
};

const TRIES_AT_ONCE: usize = 8;

#[async_trait]
pub trait WebhookTarget: Send + Sync {
    /// Sends the events. It returns an error only if they cannot be read, and reports the endpoint's failures as
    /// misses.
    async fn deliver(&self, events: &[EventRef]) -> Result<DeliveryOutcome>;
}

/// The result of one try. Events that are not in `misses` are done.
pub struct DeliveryOutcome {
    /// Whether the endpoint accepted any request. It is also false if there was nothing to send.
    pub any_taken: bool,
    pub misses: Vec<Undelivered>,
}

pub struct WebhookWorker {
    pub database: Database,
    pub lane: Arc<Lane>,
    pub target: Box<dyn WebhookTarget>,
    /// The time limit of one request.
    pub timeout: Duration,
}

impl WebhookWorker {
    /// Runs for ever. The future may be dropped at any point, and its jobs are then retried when their leases expire.
    pub async fn run(&self) {
        loop {
            let jobs = self.lane.gather(self.lane.receive().await).await;
            let (jobs, late): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| self.has_time_for(job));
            self.release(&late, "its lease was too short by the time that the endpoint was free");
            let (together, alone): (Vec<_>, Vec<_>) =
                jobs.into_iter().partition(|job| job.lease.failures == 0);
            let groups = [together.as_slice()].into_iter().chain(alone.chunks(1));
            let tries = Vec::from_iter(groups.map(|jobs| self.try_delivery(jobs)));
            stream::iter(tries).buffer_unordered(TRIES_AT_ONCE).collect::<()>().await;
            [late, together, alone].iter().for_each(|jobs| self.lane.finish(jobs));
        }
    }

    /// Whether the lease will outlast a request. Otherwise the lease could expire during the request, which would be
    /// blamed on the endpoint and repeated even though it arrived.
    fn has_time_for(&self, job: &Job) -> bool {
        self.lane.lease_left(job) > Some(self.timeout)
    }

    fn release(&self, jobs: &[Job], cause: &str) {
        jobs.iter().for_each(|job| self.lane.report(job, JobResult::Released(cause.to_owned())));
    }

    async fn try_delivery(&self, jobs: &[Job]) {
        let Some(joined) = Job::joined(jobs) else { return };
        let destination = joined.lease.destination;
        let gate = self.lane.breaker().gate();
        match gate {
            Gate::Open(cause) => return self.release(jobs, &cause),
            _ if !self.has_time_for(&joined) => return self.release(jobs, "earlier jobs used its lease up"),
            _ => {}
        }
        let is_done = |delivery: &Result<DeliveryOutcome>| {
            delivery.as_ref().is_ok_and(|delivery| delivery.misses.iter().all(|miss| miss.events.is_empty()))
        };
        let all =
            |kind, cause| vec![Undelivered { events: joined.events.iter().copied().collect(), kind, cause }];
        let misses =
            match observed(&joined, jobs, self.lane.lease_time, self.target.deliver(&joined.events), is_done)
                .await
            {
                Ok(Ok(delivery)) => {
                    self.update_breaker(&joined, &delivery);
                    delivery.misses
                }
                Ok(Err(error)) if error.is_outage() => all(UndeliveredKind::Unreached, error.cause()),
                Ok(Err(error)) => all(UndeliveredKind::Refused, error.cause()),
                Err(TryAborted::TimedOut) => {
                    all(UndeliveredKind::Unreached, "its events were not read in time".to_owned())
                }
                Err(TryAborted::Panicked) => {
                    all(UndeliveredKind::Refused, "the delivery panicked".to_owned())
                }
            };
        if let Err(error) = self.record_outcome(jobs, &misses).await {
            tracing::warn!(%destination, cause = error.cause(), "cannot record a try; its jobs come again when their leases end");
        }
    }

    fn update_breaker(&self, job: &Job, DeliveryOutcome { any_taken, misses }: &DeliveryOutcome) {
        let mut breaker = self.lane.breaker();
        for miss in misses {
            if let UndeliveredKind::Deferred(pause) = miss.kind {
                breaker.hold(pause, &miss.cause);
            }
        }
        match misses.iter().find(|miss| miss.kind != UndeliveredKind::Untried) {
            _ if *any_taken => breaker.succeed(),
            // A single event that is refused again does not count against the breaker, because its own backoff paces
            // it. Otherwise events that are always refused would hold back the others.
            Some(miss)
                if miss.kind == UndeliveredKind::Refused
                    && job.lease.failures > 0
                    && job.events.len() == 1 => {}
            Some(miss) => breaker.fail(&miss.cause),
            None => {}
        }
    }

    async fn record_outcome(&self, jobs: &[Job], misses: &[Undelivered]) -> Result<()> {
        let mut unfinished = Vec::new();
        for job in jobs {
            let parts = Parts::from_iter(misses.iter().flat_map(|miss| plan_retries(job, miss)));
            let kind = job.lease.destination.kind();
            if parts.is_empty() {
                metric::COMPLETED.add_to([kind], 1);
                self.lane.report(job, JobResult::Done);
            } else {
                let is_rejected = parts.iter().any(|(_, plan)| plan.failures > 0);
                metric::RETRIES.add_to([kind, if is_rejected { "rejected" } else { "unavailable" }], 1);
                unfinished.push((job, parts));
            }
        }
        let unfinished = &unfinished;
        let put_back = |txn: Txn| async move {
            let mut records = Vec::new();
            for (job, parts) in unfinished {
                records.push(match parts.as_slice() {
                    [(events, plan)] if events.len() == job.events.len() => {
                        Recorded::fenced_unless(reschedule(&txn, &job.lease, plan).await?)
                    }
                    _ => split_job(&txn, job, parts).await?,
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        outbox::{JobFilter, TestOutbox},
        platform::testing,
    };

    struct Panicking;

    #[async_trait]
    impl WebhookTarget for Panicking {
        async fn deliver(&self, _: &[EventRef]) -> Result<DeliveryOutcome> {
            panic!("on purpose")
        }
    }

    #[tokio::test]
    async fn a_delivery_that_panics_counts_as_refused() {
        let (database, _folder) = testing::database().await;
        let outbox = TestOutbox::new(&database);
        outbox.staging.hand_over(outbox.commit(&[1, 2]).await);
        let lane = outbox.lane.clone();
        let worker = WebhookWorker { database, lane, target: Box::new(Panicking), timeout: Duration::ZERO };
        worker.try_delivery(&[outbox.lane.receive().await]).await;
        let halves = outbox.in_state(JobFilter::Pending).await;
        let errors = Vec::from_iter(halves.iter().map(|job| job.last_error.as_deref()));
        assert_eq!(errors, [Some("the delivery panicked"); 2]);
    }
}
