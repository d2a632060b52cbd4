//! Takes a lane's jobs off the bus, and gives them to its consumer.
//!
//! Waiting jobs run as one, up to 256 events, so a backlog of small jobs drains as fast as one of large jobs. Unless
//! the combined run succeeds completely, each job gets its own try, for which half of the lease is reserved.
//!
//! New jobs with a huge fan-out (more than 256 recipients) run concurrently with the others, so that they do not delay
//! them.

use std::{sync::Arc, time::Duration};

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    attempt::{TryAborted, backoff, observed},
    failures::{BACKOFF_FIRST, BACKOFF_MAX, FailureRecorder},
};
use crate::{
    model::Result,
    outbox::{
        job::{Consumer, Job, JobResult, Outcome},
        lane::Lane,
    },
    platform::Gate,
    telemetry::metric,
};

/// With this many huge fan-outs waiting, the other jobs wait too.
const HUGE_JOBS_MAX: usize = 64;

pub struct Worker {
    pub lane: Arc<Lane>,
    pub consumer: Arc<dyn Consumer>,
    pub failures: FailureRecorder,
}

impl Worker {
    /// Runs jobs until `stop`, and then finishes those that have already reached this replica.
    pub async fn run(&self, stop: &CancellationToken) {
        let (set_aside, mut huge_jobs) = mpsc::channel(HUGE_JOBS_MAX);
        let take = async move {
            let round = async |first| {
                let (huge, others): (Vec<_>, Vec<_>) =
                    self.lane.gather(first).await.into_iter().partition(Job::is_huge_fan_out);
                let count = huge.len() + others.len();
                for job in huge {
                    let _ = set_aside.send(job).await;
                }
                self.run_batch(others).await;
                count
            };
            while let Some(job) = stop.run_until_cancelled(self.lane.receive()).await {
                round(job).await;
            }
            // Count the waiting jobs first, because the broker sends another for each one that is finished.
            let mut left = self.lane.waiting();
            while left > 0 {
                left = left.saturating_sub(round(self.lane.receive().await).await);
            }
        };
        let work_off_huge_jobs = async {
            let mut jobs = Vec::new();
            while huge_jobs.recv_many(&mut jobs, HUGE_JOBS_MAX).await > 0 {
                self.run_batch(std::mem::take(&mut jobs)).await;
            }
        };
        tokio::join!(take, work_off_huge_jobs);
    }

    pub(in crate::outbox) async fn run_batch(&self, mut jobs: Vec<Job>) {
        // Suspects are slow. Among the others, they would keep those from joining and use up their leases.
        jobs.sort_by_key(|job| job.suspect);
        for jobs in Vec::from_iter(jobs.chunk_by(Job::may_join)) {
            if jobs.len() == 1 || !self.work_together(jobs).await {
                for job in jobs {
                    if let Err(error) = self.work(job).await {
                        let job = job.lease.job.0;
                        let cause = error.cause();
                        tracing::warn!(
                            job,
                            cause,
                            "cannot record a job's result; it comes again when its lease ends"
                        );
                    }
                }
            }
            self.lane.finish(jobs);
        }
    }

    /// Runs several jobs in one call to the consumer. Returns false unless all of them succeeded, and each must then be
    /// tried separately.
    pub(super) async fn work_together(&self, jobs: &[Job]) -> bool {
        let Some(joined) = Job::joined(jobs).filter(|_| !self.lane.breaker().is_failing()) else {
            return false;
        };
        let Some(time_left) = self.lane.lease_left(&joined) else { return false };
        // Half of the lease is reserved for the separate tries. Otherwise one job that hangs would keep the others from
        // ever finishing.
        let done = matches!(consume(&joined, &*self.consumer, time_left / 2).await, Outcome::Done);
        if done {
            metric::COMPLETED.add_to([joined.lease.destination.kind()], jobs.len());
            jobs.iter().for_each(|job| self.lane.report(job, JobResult::Done));
        }
        done
    }

    pub(in crate::outbox) async fn work(&self, job: &Job) -> Result<()> {
        let settle = |result| {
            self.lane.report(job, result);
            Ok(())
        };
        let Some(time_left) = self.lane.lease_left(job) else {
            return settle(JobResult::Released("its lease ended before a worker was free".to_owned()));
        };
        if let Gate::Open(cause) = self.lane.breaker().gate() {
            return settle(JobResult::Released(cause.to_string()));
        }
        if job.suspect && !self.failures.admit_suspect(job).await? {
            return Ok(());
        }

        let destination = job.lease.destination.kind();
        let outcome = consume(job, &*self.consumer, time_left).await;
        match &outcome {
            Outcome::Unavailable(cause) => self.lane.breaker().fail(cause),
            _ => self.lane.breaker().succeed(),
        }

        let faulty = match outcome {
            Outcome::Done => {
                metric::COMPLETED.add_to([destination], 1);
                let recorded = job.suspect && self.failures.record_suspect_success(job).await.is_ok();
                return if recorded { Ok(()) } else { settle(JobResult::Done) };
            }
            Outcome::Unavailable(cause) => {
                metric::RETRIES.add_to([destination, "unavailable"], 1);
                return settle(JobResult::Postponed {
                    cause,
                    retry_in: backoff(BACKOFF_FIRST, BACKOFF_MAX, job.lease.attempt),
                });
            }
            Outcome::Rejected(faulty) => faulty,
            Outcome::Failed(error) => job.events.iter().map(|event| (*event, error.clone())).collect(),
        };
        self.failures.reject(job, &faulty).await
    }
}

async fn consume(job: &Job, consumer: &dyn Consumer, time_limit: Duration) -> Outcome {
    let outcome = observed(job, std::slice::from_ref(job), time_limit, consumer.consume(job), |outcome| {
        matches!(outcome, Outcome::Done)
    });
    outcome.await.unwrap_or_else(|aborted| match aborted {
        TryAborted::Panicked => Outcome::Failed("the consumer panicked".to_owned()),
        TryAborted::TimedOut => {
            Outcome::Unavailable("the consumer did not finish within the lease".to_owned())
        }
    })
}
