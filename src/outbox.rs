//! The work that must follow a commit. Start at [`Outbox::stage`].
//!
//! A job is written in the same transaction as its events and holds only references to them. It is born
//! leased to this replica and put straight on the bus; if anything goes wrong, the lease runs out and any
//! replica claims it. Only its consumer's result finishes it, and an outage never makes it dead.
//!
//! ```text
//! stage ─ commit ─ hand_over ─► bus ─► worker ─► Consumer ─► settler ─► done, later, split or dead
//!                    table ─► claimer ─┘
//! ```

mod bus;
mod claimer;
mod dispatch;
mod gauges;
mod job;
mod leases;
mod replay;
mod report;
mod retention;
mod settler;
mod store;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::{Arc, atomic::AtomicBool};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use bus::{Bus, MemoryBus, Queues, RabbitBus};
pub use job::{Consumer, Destination, Job, Outcome};
pub use leases::{Replica, needs_redis};
pub use replay::Tally;
pub use report::{Backlog, JobFilter, JobReport};

use self::{
    job::Lease,
    settler::{Report, Settler},
};
use crate::{
    config::Settings,
    model::{Addressed, CommitId, EventRef, ReplicaId, Result},
    platform::{Breaker, Database, Txn},
    telemetry::{TraceParent, metric},
};

pub struct Outbox {
    database: Database,
    settings: Arc<Settings>,
    replica: ReplicaId,
    bus: Arc<dyn Bus>,
    settler: Settler,
    breakers: [Mutex<Breaker>; Destination::ALL.len()],
    /// When each job that a worker has taken off the bus reached this replica.
    in_hand: [Mutex<Vec<Instant>>; Destination::ALL.len()],
    /// As [`needs_redis`] found at the last renewal.
    lacks_redis: AtomicBool,
}

/// The jobs of a transaction. Pass them to [`Outbox::hand_over`] once it has committed.
#[must_use]
#[derive(Default)]
pub struct Staged(Vec<Job>);

impl Outbox {
    pub fn new(database: Database, settings: Arc<Settings>, replica: ReplicaId, bus: Arc<dyn Bus>) -> Self {
        let (settler, breakers, in_hand, lacks_redis) = Default::default();
        Self { database, settings, replica, bus, settler, breakers, in_hand, lacks_redis }
    }

    pub fn replica(&self) -> &ReplicaId {
        &self.replica
    }

    pub fn next_commit_id(&self) -> CommitId {
        CommitId(job::next_id())
    }

    /// Writes one job for each destination, leased to this replica.
    ///
    /// `copies`, if the writer has them, ride along in memory and save the consumer a read.
    pub fn stage(
        &self,
        txn: &Txn,
        commit: CommitId,
        destinations: &[Destination],
        events: Vec<EventRef>,
        copies: Option<Arc<[Addressed]>>,
    ) -> Staged {
        let mut jobs = Vec::new();
        for &destination in destinations {
            let lease = Lease::first(destination, self.replica.clone());
            let job = Job::new(lease, Instant::now(), events.clone());
            let job = Job { copies: Vec::from_iter(copies.clone()), trace: TraceParent::current(), ..job };
            store::insert_leased(txn, &job, commit, self.lease_time());
            jobs.push(job);
        }
        Staged(jobs)
    }

    /// Never waits: a job that the bus does not take is released to the table.
    pub fn hand_over(&self, staged: Staged) {
        for job in staged.0 {
            let messages = job.new_messages();
            // A broker's confirm comes later, and is counted then.
            if self.put_on_bus(job, Bus::offer) && self.settings.amqp_url.is_none() {
                metric::BROKER_CONFIRMED.add(messages);
            }
        }
    }

    pub async fn run_bus(&self, stop: &CancellationToken) {
        self.bus.run(&self.settler, stop).await;
    }

    /// Whether an outage is holding up the destination's jobs on this replica.
    pub fn is_stalled(&self, destination: Destination) -> bool {
        self.bus.check().is_err() || self.breaker(destination).is_failing()
    }

    /// False if the job was released instead.
    fn put_on_bus(&self, job: Job, put: fn(&(dyn Bus + 'static), Job) -> Result<()>) -> bool {
        let lease = job.lease.clone();
        let Err(refusal) = put(&*self.bus, job) else { return true };
        metric::OVERFLOWS.add_to([lease.destination.name()], 1);
        self.settler.note(lease, Report::Released(refusal.cause()));
        false
    }

    fn breaker(&self, destination: Destination) -> parking_lot::MutexGuard<'_, Breaker> {
        self.breakers[destination as usize].lock()
    }

    fn lease_time(&self) -> std::time::Duration {
        self.settings.outbox.lease_seconds.get()
    }
}
