//! Records jobs' results in batches, so that a job costs no commit of its own, even in an outage.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::store::record;
use crate::{
    model::Result,
    outbox::{
        destination::Destination,
        job::{JobLease, JobResult},
    },
    platform::{Database, Txn, every, fault_point},
};

const PAUSE: Duration = Duration::from_millis(200);
/// Past this limit a result is dropped. Its job's lease then expires, and the job runs again.
const WAITING_MAX: usize = 8192;

#[derive(Default)]
pub struct ResultBatcher(Mutex<Vec<(JobLease, JobResult)>>);

impl ResultBatcher {
    pub fn add(&self, lease: JobLease, result: JobResult) {
        let mut waiting = self.0.lock();
        if waiting.len() < WAITING_MAX {
            waiting.push((lease, result));
        }
    }

    /// The number of the destination's results that are waiting to be recorded, not counting broker confirms.
    pub fn waiting(&self, destination: Destination) -> usize {
        self.0
            .lock()
            .iter()
            .filter(|(lease, result)| lease.destination == destination && *result != JobResult::Published)
            .count()
    }

    pub async fn run(&self, database: &Database, lease_time: Duration, stop: &CancellationToken) {
        every(PAUSE, "outbox results", stop, || self.flush(database, lease_time)).await;
    }

    /// Records the waiting results. Any that cannot be recorded are kept for the next call.
    pub async fn flush(&self, database: &Database, lease_time: Duration) -> Result<()> {
        let mut by_result = BTreeMap::<JobResult, Vec<JobLease>>::new();
        for (lease, result) in std::mem::take(&mut *self.0.lock()) {
            by_result.entry(result).or_default().push(lease);
        }
        let mut outcome = Ok(());
        for (result, leases) in by_result {
            if outcome.is_ok() {
                outcome = record_now(database, &leases, &result, lease_time).await;
            }
            if outcome.is_err() {
                leases.into_iter().for_each(|lease| self.add(lease, result.clone()));
            }
        }
        outcome
    }
}

/// Records a result in a transaction of its own.
pub async fn record_now(
    database: &Database,
    leases: &[JobLease],
    result: &JobResult,
    lease_time: Duration,
) -> Result<()> {
    let update = |txn: Txn| async move { record(&txn, leases, result, lease_time).await };
    fault_point!(format!("job.before_update.{result:?}").to_lowercase());
    database.transaction(update).await?.count();
    fault_point!(format!("job.after_update.{result:?}").to_lowercase());
    Ok(())
}
