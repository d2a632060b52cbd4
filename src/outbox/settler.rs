//! Records what became of jobs in batches, so that a job costs no commit of its own, even in an outage.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Destination, Outbox, job::Lease, store};
use crate::{
    model::Result,
    platform::{Txn, every, fault_point},
};

const PAUSE: Duration = Duration::from_millis(200);
/// A report that does not fit is dropped: its lease runs out, and the job is done once more.
const WAITING_MAX: usize = 8192;

/// In the order in which they are recorded. All but the last end the lease.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Report {
    Done,
    /// Not tried, for this reason. Any replica may claim it at once.
    Released(String),
    /// Tried, and met an outage. That clears its record: its worker survived it, and it was not at fault.
    Postponed {
        cause: String,
        retry_in: Duration,
    },
    /// A worker had it and was not heard from again.
    Abandoned,
    /// The broker has confirmed it.
    Published,
}

#[derive(Default)]
pub struct Settler(Mutex<Vec<(Lease, Report)>>);

impl Settler {
    pub(super) fn note(&self, lease: Lease, report: Report) {
        let mut waiting = self.0.lock();
        if waiting.len() < WAITING_MAX {
            waiting.push((lease, report));
        }
    }

    /// Results of the destination's jobs that are waiting to be recorded.
    pub(super) fn results(&self, destination: Destination) -> usize {
        self.0
            .lock()
            .iter()
            .filter(|(lease, report)| lease.destination == destination && *report != Report::Published)
            .count()
    }
}

impl Outbox {
    pub async fn run_settler(&self, stop: &CancellationToken) {
        every(PAUSE, "outbox settler", stop, || self.settle()).await;
    }

    pub(super) async fn settle(&self) -> Result<()> {
        let mut by_report = BTreeMap::<Report, Vec<Lease>>::new();
        for (lease, report) in std::mem::take(&mut *self.settler.0.lock()) {
            by_report.entry(report).or_default().push(lease);
        }
        let mut outcome = Ok(());
        for (report, leases) in by_report {
            if outcome.is_ok() {
                outcome = self.record(&leases, &report).await;
            }
            if outcome.is_err() {
                leases.into_iter().for_each(|lease| self.settler.note(lease, report.clone()));
            }
        }
        outcome
    }

    pub(super) async fn record(&self, leases: &[Lease], report: &Report) -> Result<()> {
        let record = |txn: Txn| async move { store::record(&txn, leases, report, self.lease_time()).await };
        fault_point!(format!("job.before_update.{report:?}").to_lowercase());
        self.database.transaction(record).await?.count();
        fault_point!(format!("job.after_update.{report:?}").to_lowercase());
        Ok(())
    }
}
