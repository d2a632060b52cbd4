//! Claims the jobs that are not on the bus: those that were released, are due for a retry, or have an expired lease.
//!
//! Only new jobs go through the broker. A replica runs the jobs that it claims itself, because it claims only when it
//! is healthy and has room. A shared queue would give most of them to a replica that has lost Redis, because that
//! replica hands jobs back fastest.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::failures::{FailureRecorder, SUSPECT_TAKEOVERS};
use crate::{
    model::{ReplicaId, Result},
    outbox::{
        encoding::unpack_events,
        job::{Job, JobLease},
        lane::Lane,
        queue::{Claimed, any_due, claim_due},
    },
    platform::{Database, Gate, Txn, every},
    telemetry::{TraceParent, metric},
};

const POLL: Duration = Duration::from_millis(250);
/// While a backlog drains, the claimer checks this often whether the worker needs more jobs.
const DRAIN_POLL: Duration = Duration::from_millis(2);
/// Delayed jobs fall due one by one. Without this pause, each would get a commit of its own, which sends would wait for.
const CAUGHT_UP_PAUSE: Duration = Duration::from_millis(50);
/// A claim aims at this many events, estimated from the size of the previous claim's jobs, so that no lease expires
/// while its job waits in the lane.
const EVENTS_PER_CLAIM: usize = 2048;
const FIRST_CLAIM_JOBS: usize = 32;

pub struct Claimer {
    pub database: Database,
    pub replica: ReplicaId,
    pub lane: Arc<Lane>,
    pub failures: FailureRecorder,
    /// The most jobs in one claim.
    pub batch_max: usize,
}

impl Claimer {
    pub async fn run(&self, stop: &CancellationToken) {
        every(POLL, "outbox claimer", stop, || async {
            if !any_due(&self.database, self.lane.destination).await? {
                return Ok(());
            }
            let mut wanted = FIRST_CLAIM_JOBS;
            while !stop.is_cancelled() {
                match self.claim_limit(wanted) {
                    None => break,
                    Some(0) => sleep(DRAIN_POLL).await,
                    Some(limit) => {
                        let (jobs, events) = self.claim(limit).await?;
                        if jobs == 0 {
                            break;
                        }
                        wanted = (EVENTS_PER_CLAIM * jobs).div_ceil(events.max(1));
                        if jobs < limit {
                            sleep(CAUGHT_UP_PAUSE).await;
                        }
                    }
                }
            }
            Ok(())
        })
        .await;
    }

    /// How many jobs to claim now, or `None` during an outage. The backlog then costs this replica at most one trial
    /// job a second, and is left to healthy replicas.
    pub(in crate::outbox) fn claim_limit(&self, wanted: usize) -> Option<usize> {
        self.lane.bus.check().ok()?;
        let limit = match self.lane.breaker().gate() {
            Gate::Open(_) => return None,
            Gate::Trial => 1,
            Gate::Closed => wanted.min(self.batch_max),
        };
        // Stay only a little ahead of the worker.
        Some(if self.lane.waiting() < limit { limit } else { 0 })
    }

    /// Returns how many jobs it claimed, and how many events they have.
    pub(in crate::outbox) async fn claim(&self, limit: usize) -> Result<(usize, usize)> {
        let destination = self.lane.destination;
        let leased_at = Instant::now();
        let claim = |txn: Txn| async move {
            claim_due(&txn, destination, limit, &self.replica, self.lane.lease_time).await
        };
        let (claimed, taken_over) = self.database.transaction(claim).await?;
        let count = claimed.len();
        let mut all_events = 0;
        metric::CLAIMS.add_to([destination.kind()], count);
        metric::TAKEOVERS.add_to([destination.kind()], taken_over);
        for Claimed { job_id, events, attempts, failures, takeovers, traceparent } in claimed {
            let lease = JobLease {
                job: job_id,
                destination,
                owner: self.replica.clone(),
                attempt: attempts,
                failures,
            };
            match unpack_events(&events) {
                Ok(events) => {
                    let suspect = takeovers >= SUSPECT_TAKEOVERS;
                    // A job that needs a try of its own counts as a large job whatever its size.
                    let runs_alone = suspect || failures > 0;
                    all_events +=
                        events.len().max(if runs_alone { EVENTS_PER_CLAIM / FIRST_CLAIM_JOBS } else { 0 });
                    let trace = traceparent.as_deref().and_then(TraceParent::parse);
                    self.lane.keep(Job { suspect, trace, ..Job::new(lease, leased_at, events) });
                }
                Err(error) => self.failures.mark_dead(&lease, &error.cause()).await?,
            }
        }
        Ok((count, all_events))
    }
}
