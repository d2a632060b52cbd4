//! A job, its lease and its results, and the [`Consumer`] trait that runs it.

use std::{
    collections::{BTreeSet, HashSet},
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
    model::{
        CommitId, CommittedEvent, Error, EventRef, EventType, HUGE_FAN_OUT, JobId, ReplicaId, Timestamp,
    },
    telemetry::TraceParent,
};

const LOW_BITS: u32 = 20;
/// Cached payloads older than this are not used, because an event's content or visibility may have changed.
const PAYLOADS_GOOD_FOR: Duration = Duration::from_millis(500);

/// Runs the jobs of one destination.
///
/// A job can be delivered more than once, in any order, and to two replicas at the same time.
#[async_trait]
pub trait Consumer: Send + Sync {
    async fn consume(&self, job: &Job) -> Outcome;
}

#[derive(Debug)]
pub enum Outcome {
    Done,
    /// A dependency failed. The whole job is retried, with no limit on the number of tries.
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
    /// Whether the job has been taken over repeatedly, and so may be what crashes its workers.
    pub(super) suspect: bool,
    pub events: Vec<EventRef>,
    /// Those of the events that travel with the job in memory. The others must be read from SQL.
    pub(super) payloads: Vec<Arc<CommittedEvent>>,
    /// The most recipients that any of the events has. It is 0 for a job that was claimed from the table.
    pub(super) recipients: usize,
    pub(super) trace: Option<TraceParent>,
    /// Dropping this with the job acknowledges the delivery to the broker.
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
            recipients: 0,
            trace: None,
            _broker_ack: None,
        }
    }

    /// The number of new messages in a push job that has just been written. It is 0 for any other job.
    pub(super) fn new_messages(&self) -> usize {
        let kinds = self.payloads.iter().map(|payload| payload.addressed.event.kind);
        let messages = kinds.filter(|kind| *kind == EventType::MessageCreated);
        if self.lease.destination == Destination::Push { messages.count() } else { 0 }
    }

    /// Splits the job's events into those that it has fresh payloads for, and those that must be read from SQL.
    pub fn split_by_payload(&self) -> (&[Arc<CommittedEvent>], Vec<EventRef>) {
        let payloads = if self.is_fresh() { &self.payloads[..] } else { &[] };
        if payloads.len() == self.events.len() {
            return (payloads, Vec::new());
        }
        let cached: HashSet<_> = payloads.iter().map(|payload| payload.addressed.event.id).collect();
        (payloads, self.events.iter().copied().filter(|event| !cached.contains(event)).collect())
    }

    /// Whether the payloads may still be used.
    pub fn is_fresh(&self) -> bool {
        self.leased_at.elapsed() < PAYLOADS_GOOD_FOR
    }

    pub(super) fn is_huge_fan_out(&self) -> bool {
        self.lease.destination == Destination::Push && self.recipients > HUGE_FAN_OUT
    }

    /// Whether two jobs may run as one. A job that is suspect or has failed must run alone, so that a failure can be
    /// attributed to it, and a traced job needs its own span.
    pub(super) fn may_join(&self, other: &Self) -> bool {
        let is_plain = |job: &Self| !job.suspect && job.lease.failures == 0 && job.trace.is_none();
        is_plain(self) && is_plain(other)
    }

    /// Merges `jobs` into one job for a consumer. The merged job has the lease that expires first.
    pub fn joined(jobs: &[Self]) -> Option<Self> {
        let oldest = jobs.iter().min_by_key(|job| job.leased_at)?;
        // Remove duplicates, because a replay may repeat another job's events.
        let events: BTreeSet<_> = jobs.iter().flat_map(|job| &job.events).copied().collect();
        let payloads = jobs.iter().flat_map(|job| &job.payloads).cloned().collect();
        Some(Self { payloads, ..Self::new(oldest.lease.clone(), oldest.leased_at, Vec::from_iter(events)) })
    }
}

/// A replica's lease on a job, which the broker may carry to another replica. It becomes invalid once the job is
/// claimed again.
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

/// Generates an id that rises with time and needs no shared counter. Each replica starts the low bits at a random
/// value. If two ids still collide, the primary key rejects one and its transaction is retried.
pub fn next_id() -> i64 {
    next_id_at(Timestamp::now())
}

pub fn next_id_at(time: Timestamp) -> i64 {
    static LOW: LazyLock<AtomicI64> = LazyLock::new(|| AtomicI64::new(rand::random::<u32>().into()));
    first_id_at(time.millis()) | LOW.fetch_add(1, Ordering::Relaxed) & ((1 << LOW_BITS) - 1)
}

pub fn time_of_id(id: i64) -> Timestamp {
    Timestamp::from_millis(id >> LOW_BITS)
}

pub fn first_id_at(millis: i64) -> i64 {
    millis << LOW_BITS
}

/// What happened to a job. A batch of results is recorded in the order of these variants. All but `Published` end the
/// lease.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobResult {
    Done,
    /// The job was not tried, for the given reason. Any replica may claim it at once.
    Released(String),
    /// The job was tried during an outage. Its failure and takeover counts are reset, because its worker survived and
    /// the job was not at fault.
    Postponed {
        cause: String,
        retry_in: Duration,
    },
    /// A worker received the job and never reported a result.
    Abandoned,
    /// The broker has confirmed the job.
    Published,
}
