//! A job, and what is asked of the code that does it.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use tokio::time::Instant;

use super::destination::Destination;
use crate::{
    model::{AddressedEvent, CommitId, Error, EventRef, JobId, ReplicaId, Timestamp},
    telemetry::TraceParent,
};

const LOW_BITS: u32 = 20;
/// Past this, who may see an event, and what it says, must be read again.
const PAYLOADS_GOOD_FOR: Duration = Duration::from_millis(500);

/// Does the jobs of one destination.
///
/// A job can come more than once, in any order, and to two replicas at a time.
#[async_trait]
pub trait Consumer: Send + Sync {
    async fn consume(&self, job: &Job) -> Outcome;
}

#[derive(Debug)]
pub enum Outcome {
    Done,
    /// A dependency failed. The whole job comes again, for as long as it takes.
    Unavailable(String),
    /// These events are at fault, and the rest are done.
    Rejected(Vec<(EventRef, String)>),
    /// Something in the job is at fault, but the consumer cannot tell what.
    Failed(String),
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        if error.is_outage() { Self::Unavailable(error.cause()) } else { Self::Failed(error.cause()) }
    }
}

pub struct Job {
    pub lease: JobLease,
    pub(super) leased_at: Instant,
    /// Its leases keep running out, so it may be what kills its worker.
    pub(super) suspect: bool,
    pub events: Vec<EventRef>,
    /// Of each commit that it covers, or none.
    pub(super) payloads: Vec<Arc<[AddressedEvent]>>,
    pub(super) trace: Option<TraceParent>,
    /// Dropped with the job, which is how a broker learns that the worker has finished with it.
    pub(super) _broker_ack: Option<Box<dyn Send + Sync>>,
}

impl Job {
    pub fn new(lease: JobLease, leased_at: Instant, events: Vec<EventRef>) -> Self {
        Self {
            lease,
            leased_at,
            suspect: false,
            events,
            payloads: Vec::new(),
            trace: None,
            _broker_ack: None,
        }
    }

    /// Of a push job that has just been written: how many new messages it holds.
    pub(super) fn new_messages(&self) -> usize {
        if self.lease.destination == Destination::Push { self.cached().count() } else { 0 }
    }

    /// The events as they were committed, if that was a moment ago in this process.
    pub fn fresh_payloads(&self) -> Option<Vec<&AddressedEvent>> {
        (!self.payloads.is_empty() && self.leased_at.elapsed() < PAYLOADS_GOOD_FOR)
            .then(|| self.cached().collect())
    }

    /// Whether it is known to be a push to many.
    pub(super) fn is_large_fan_out(&self) -> bool {
        self.lease.destination == Destination::Push && self.cached().any(AddressedEvent::is_large_fan_out)
    }

    /// One that has a bad record must be judged alone, and one that is traced must have its own span.
    pub(super) fn may_join(&self, other: &Self) -> bool {
        let is_plain = |job: &Self| !job.suspect && job.lease.failures == 0 && job.trace.is_none();
        is_plain(self) && is_plain(other) && self.payloads.is_empty() == other.payloads.is_empty()
    }

    /// Stands for `jobs` before a consumer. It has the lease that ends first.
    pub fn joined(jobs: &[Self]) -> Option<Self> {
        let oldest = jobs.iter().min_by_key(|job| job.leased_at)?;
        // A replay may repeat another job's events.
        let events: BTreeSet<_> = jobs.iter().flat_map(|job| &job.events).copied().collect();
        let payloads = jobs.iter().flat_map(|job| &job.payloads).cloned().collect();
        Some(Self { payloads, ..Self::new(oldest.lease.clone(), oldest.leased_at, Vec::from_iter(events)) })
    }

    fn cached(&self) -> impl Iterator<Item = &AddressedEvent> {
        self.payloads.iter().flat_map(|commit| commit.iter())
    }
}

/// A replica's hold on a job, which a broker may carry to another. It is void once the job is claimed again.
#[derive(Clone, Debug, PartialEq)]
pub struct JobLease {
    pub job: JobId,
    pub destination: Destination,
    pub owner: ReplicaId,
    pub attempt: i64,
    pub failures: i64,
}

impl JobLease {
    pub fn first(destination: Destination, owner: ReplicaId) -> Self {
        Self { job: JobId(next_id()), destination, owner, attempt: 1, failures: 0 }
    }
}

pub fn next_commit_id() -> CommitId {
    CommitId(next_id())
}

/// Ids rise with time and need no shared counter. Replicas start the low bits at random;
/// should two still meet, the primary key refuses one and its transaction runs again.
pub fn next_id() -> i64 {
    static LOW: LazyLock<AtomicI64> = LazyLock::new(|| AtomicI64::new(rand::random::<u32>().into()));
    first_id_at(Timestamp::now().millis()) | LOW.fetch_add(1, Ordering::Relaxed) & ((1 << LOW_BITS) - 1)
}

pub fn first_id_at(millis: i64) -> i64 {
    millis << LOW_BITS
}

/// In the order in which they are recorded. All but the last end the lease.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobResult {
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
