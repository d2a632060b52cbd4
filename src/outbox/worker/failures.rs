//! Records the failures that are a job's own fault. An outage is not one, and never makes a job dead.
//!
//! A crash leaves no result. So once a job has been taken over twice in a row, it is a *suspect*: it runs alone, and each
//! try is counted before it starts. Jobs that were merely in flight beside the one that caused the crashes then succeed
//! at the first try. The guilty one is split into its events, which are tried in the same way.

use std::time::Duration;

use super::attempt::backoff;
use crate::{
    model::{EventRef, Result},
    outbox::{
        job::{Job, JobLease, JobResult},
        queue::{RetryPlan, count_failure_ahead, record_now, reschedule, split_job},
    },
    platform::{Database, Txn},
    telemetry::metric,
};

pub const BACKOFF_FIRST: Duration = Duration::from_millis(100);

pub const BACKOFF_MAX: Duration = Duration::from_secs(5);

const KILLED_WORKER: &str = "its worker kept stopping before it finished";

/// Any crash causes one takeover. A job that was in flight during two crashes in a row may be their cause.
pub const SUSPECT_TAKEOVERS: i64 = 2;

/// Cheap to clone.
#[derive(Clone)]
pub struct FailureRecorder {
    pub database: Database,
    /// A job is dead after this many failures.
    pub tries: i64,
}

impl FailureRecorder {
    /// Returns whether a suspect job may run now. Its try is counted as a failure in advance, in case it crashes the
    /// process. A job with several events is split only after such a try, because a try costs two commits, and two
    /// crashes under load leave thousands of innocent events.
    pub async fn admit_suspect(&self, job: &Job) -> Result<bool> {
        if job.events.len() > 1 && job.lease.failures > 0 {
            let part = |event: &EventRef| {
                let retry_in = Some(Duration::ZERO);
                (
                    vec![*event],
                    RetryPlan { retry_in, failures: 0, takeovers: SUSPECT_TAKEOVERS, error: KILLED_WORKER },
                )
            };
            self.split(job, job.events.iter().map(part).collect()).await?;
            return Ok(false);
        }
        if job.lease.failures >= self.tries {
            self.mark_dead(&job.lease, KILLED_WORKER).await?;
            return Ok(false);
        }
        let count = |txn: Txn| async move { count_failure_ahead(&txn, &job.lease).await };
        self.database.transaction(count).await
    }

    /// Records a failure. Each faulty event is split into a job of its own. A job that has only one event is retried
    /// with backoff, or marked dead once it has used up its tries.
    pub async fn reject(&self, job: &Job, faulty: &[(EventRef, String)]) -> Result<()> {
        let failures = job.lease.failures + 1;
        let plan = |error, may_die: bool| {
            let dead = may_die && failures >= self.tries;
            RetryPlan {
                retry_in: (!dead).then(|| backoff(BACKOFF_FIRST, BACKOFF_MAX, failures)),
                failures,
                takeovers: 0,
                error,
            }
        };
        match (job.events.as_slice(), faulty) {
            ([_], [(_, error)]) => self.reschedule(&job.lease, plan(error, true)).await,
            // An event is marked dead only after it has failed in a job of its own.
            _ => {
                self.split(
                    job,
                    faulty.iter().map(|(event, error)| (vec![*event], plan(error, false))).collect(),
                )
                .await
            }
        }
    }

    pub(in crate::outbox) async fn mark_dead(&self, lease: &JobLease, error: &str) -> Result<()> {
        self.reschedule(lease, RetryPlan { retry_in: None, failures: lease.failures, takeovers: 0, error })
            .await
    }

    async fn reschedule(&self, lease: &JobLease, plan: RetryPlan<'_>) -> Result<()> {
        let plan = &plan;
        let update = |txn: Txn| async move { reschedule(&txn, lease, plan).await };
        if !self.database.transaction(update).await? {
            metric::FENCED.add(1);
            return Ok(());
        }
        let job = lease.job.0;
        let destination = lease.destination.kind();
        let cause = plan.error;
        if plan.retry_in.is_some() {
            metric::RETRIES.add_to([destination, "rejected"], 1);
            tracing::debug!(job, destination, cause, "a job will be tried again");
        } else {
            metric::DEATHS.add_to([destination], 1);
            tracing::error!(job, destination, cause, "a job is dead; see /admin/v1/outbox?state=dead");
        }
        Ok(())
    }

    async fn split(&self, job: &Job, parts: Vec<(Vec<EventRef>, RetryPlan<'_>)>) -> Result<()> {
        let parts = &parts;
        let split = |txn: Txn| async move { split_job(&txn, job, parts).await };
        self.database.transaction(split).await?.count();
        tracing::warn!(job = job.lease.job.0, events = parts.len(), "split failing events off a job");
        Ok(())
    }

    /// Records a suspect's success at once, since the next job may be the one that kills the process.
    pub async fn record_suspect_success(&self, job: &Job) -> Result<()> {
        record_now(&self.database, std::slice::from_ref(&job.lease), &JobResult::Done, Duration::ZERO).await
    }
}
