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

use super::Destination;
use crate::{
    model::{Addressed, Error, EventNumbers, EventRef, JobId, ReplicaId, Result, Timestamp, stored_enum},
    platform::{pack, unpack},
    telemetry::TraceParent,
};

const LOW_BITS: u32 = 20;
/// Past this, who may see an event, and what it says, must be read again.
const COPIES_GOOD_FOR: Duration = Duration::from_millis(500);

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
    pub(super) lease: Lease,
    pub(super) leased_at: Instant,
    /// Its leases keep running out, so it may be what kills its worker.
    pub(super) suspect: bool,
    pub(super) events: Vec<EventRef>,
    /// Of each commit that it covers, or none.
    pub(super) copies: Vec<Arc<[Addressed]>>,
    pub(super) trace: Option<TraceParent>,
    /// Dropped with the job, which is how a broker learns that the worker has finished with it.
    pub(super) _receipt: Option<Box<dyn Send + Sync>>,
}

impl Job {
    pub(super) fn new(lease: Lease, leased_at: Instant, events: Vec<EventRef>) -> Self {
        Self { lease, leased_at, suspect: false, events, copies: Vec::new(), trace: None, _receipt: None }
    }

    pub fn events(&self) -> &[EventRef] {
        &self.events
    }

    /// Of a push job that has just been written: how many new messages it holds.
    pub(super) fn new_messages(&self) -> usize {
        if self.lease.destination == Destination::Push { self.copied().count() } else { 0 }
    }

    /// The events as they were committed, if that was a moment ago in this process.
    pub fn fresh_copies(&self) -> Option<Vec<&Addressed>> {
        (!self.copies.is_empty() && self.leased_at.elapsed() < COPIES_GOOD_FOR)
            .then(|| self.copied().collect())
    }

    /// Whether it is known to be a push to many.
    pub(super) fn is_crowded(&self) -> bool {
        self.lease.destination == Destination::Push && self.copied().any(Addressed::is_for_a_crowd)
    }

    /// One that has a bad record must be judged alone, and one that is traced must have its own span.
    pub(super) fn may_join(&self, other: &Self) -> bool {
        let is_plain = |job: &Self| !job.suspect && job.lease.strikes == 0 && job.trace.is_none();
        is_plain(self) && is_plain(other) && self.copies.is_empty() == other.copies.is_empty()
    }

    /// Stands for `jobs` before a consumer. It has the lease that ends first.
    pub(super) fn joined(jobs: &[Self]) -> Option<Self> {
        let oldest = jobs.iter().min_by_key(|job| job.leased_at)?;
        // A replay may repeat another job's events.
        let events: BTreeSet<_> = jobs.iter().flat_map(|job| &job.events).copied().collect();
        let copies = jobs.iter().flat_map(|job| &job.copies).cloned().collect();
        Some(Self { copies, ..Self::new(oldest.lease.clone(), oldest.leased_at, Vec::from_iter(events)) })
    }

    fn copied(&self) -> impl Iterator<Item = &Addressed> {
        self.copies.iter().flat_map(|commit| commit.iter())
    }
}

/// A replica's hold on a job, which a broker may carry to another. It is void once the job is claimed again.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Lease {
    pub job: JobId,
    pub destination: Destination,
    pub owner: ReplicaId,
    pub attempt: i64,
    pub strikes: i64,
}

impl Lease {
    pub fn first(destination: Destination, owner: ReplicaId) -> Self {
        Self { job: JobId(next_id()), destination, owner, attempt: 1, strikes: 0 }
    }
}

stored_enum! {
    pub enum JobState {
        Pending = 1,
        /// A broker has confirmed it. The in-process bus does not use this state.
        Published = 2,
        Done = 3,
        Dead = 4,
    }
}

/// Ids rise with time and need no shared counter. Replicas start the low bits at random;
/// should two still meet, the primary key refuses one and its transaction runs again.
pub(super) fn next_id() -> i64 {
    static LOW: LazyLock<AtomicI64> = LazyLock::new(|| AtomicI64::new(rand::random::<u32>().into()));
    first_id_at(Timestamp::now().millis()) | LOW.fetch_add(1, Ordering::Relaxed) & ((1 << LOW_BITS) - 1)
}

pub(super) fn first_id_at(millis: i64) -> i64 {
    millis << LOW_BITS
}

pub(super) fn pack_events(events: &[EventRef]) -> Vec<u8> {
    pack(events.iter().copied().map(EventNumbers::from))
}

pub(super) fn unpack_events(bytes: &[u8]) -> Result<Vec<EventRef>> {
    Ok(unpack::<EventNumbers>("the job's events", bytes)?.into_iter().map(EventRef::from).collect())
}
