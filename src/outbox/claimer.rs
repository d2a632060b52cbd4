//! Finds the jobs that the hand-over missed: released, due again, or left by a replica that died.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Bus, Destination, Job, Outbox,
    job::{Lease, unpack_events},
    store::{self, Claimed},
};
use crate::{
    model::Result,
    platform::{Gate, Txn, every},
    telemetry::{TraceParent, metric},
};

const POLL: Duration = Duration::from_millis(250);
/// While a backlog drains, the claimer looks this often whether the workers need more.
const DRAIN_POLL: Duration = Duration::from_millis(2);
/// A claim aims at this many events, going by the jobs of the last, so that no lease runs out in the lane.
const EVENTS_PER_CLAIM: usize = 2048;
const FIRST_CLAIM_JOBS: usize = 32;
/// One takeover is any crash. A job that is in flight for two in a row may be the cause.
pub(super) const SUSPECT_TAKEOVERS: i64 = 2;

impl Outbox {
    pub async fn run_claimer(&self, destination: Destination, stop: &CancellationToken) {
        every(POLL, "outbox claimer", stop, || async {
            if !store::any_due(&self.database, destination).await? {
                return Ok(());
            }
            let mut wanted = FIRST_CLAIM_JOBS;
            while !stop.is_cancelled() {
                match self.appetite(destination, wanted) {
                    None => break,
                    Some(0) => sleep(DRAIN_POLL).await,
                    Some(limit) => {
                        let (jobs, events) = self.claim(destination, limit).await?;
                        if jobs == 0 {
                            break;
                        }
                        wanted = (EVENTS_PER_CLAIM * jobs).div_ceil(events.max(1));
                    }
                }
            }
            Ok(())
        })
        .await;
    }

    /// How many jobs to claim now. `None` in an outage: the backlog then costs nothing but one trial a second,
    /// and is left to the replicas that are well.
    pub(super) fn appetite(&self, destination: Destination, wanted: usize) -> Option<usize> {
        self.bus_of(destination).check().ok()?;
        let limit = match self.breaker(destination).gate() {
            Gate::Open(_) => return None,
            Gate::Trial => 1,
            Gate::Closed => wanted.min(self.settings.outbox.queue.get().div_ceil(2)),
        };
        // Only a little ahead of the worker.
        Some(if self.bus_of(destination).waiting(destination) < limit { limit } else { 0 })
    }

    /// Returns how many jobs it claimed, and how many events they have.
    pub(super) async fn claim(&self, destination: Destination, limit: usize) -> Result<(usize, usize)> {
        let leased_at = Instant::now();
        let claim = |txn: Txn| async move {
            store::claim_due(&txn, destination, limit, &self.replica, self.lease_time()).await
        };
        let (claimed, taken_over) = self.database.transaction(claim).await?;
        let (count, mut all_events) = (claimed.len(), 0);
        metric::CLAIMS.add_to([destination.kind()], count);
        metric::TAKEOVERS.add_to([destination.kind()], taken_over);
        for Claimed { job_id, events, attempts, strikes, takeovers, traceparent } in claimed {
            let lease =
                Lease { job: job_id, destination, owner: self.replica.clone(), attempt: attempts, strikes };
            match unpack_events(&events) {
                Ok(events) => {
                    // One that has been refused takes a try of its own, whatever its size.
                    all_events +=
                        events.len().max(if strikes > 0 { EVENTS_PER_CLAIM / FIRST_CLAIM_JOBS } else { 0 });
                    let suspect = takeovers >= SUSPECT_TAKEOVERS;
                    let trace = traceparent.as_deref().and_then(TraceParent::parse);
                    self.put_on_bus(Job { suspect, trace, ..Job::new(lease, leased_at, events) }, Bus::keep);
                }
                Err(error) => self.bury(&lease, &error.cause()).await?,
            }
        }
        Ok((count, all_events))
    }
}
