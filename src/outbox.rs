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
mod deliveries;
mod destination;
mod dispatch;
mod features;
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

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicBool},
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use bus::{Bus, MemoryBus, Publication, Queues, RabbitBus};
pub use deliveries::{Delivery, Miss, MissKind, Receiver};
pub use destination::{Destination, Interest};
pub use features::Features;
pub use job::{Consumer, Job, Outcome};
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
    /// For the jobs that leave Tidings. A broker would only make them depend on one thing more.
    outward: MemoryBus,
    settler: Settler,
    lanes: BTreeMap<Destination, Lane>,
    /// As [`needs_redis`] found at the last renewal.
    lacks_redis: AtomicBool,
    features: Features,
}

struct Lane {
    interest: Interest,
    breaker: Mutex<Breaker>,
    /// When each job that a worker has taken off the bus reached this replica.
    in_hand: Mutex<Vec<Instant>>,
}

/// The jobs of a transaction. Pass them to [`Outbox::hand_over`] once it has committed.
#[must_use]
#[derive(Default)]
pub struct Staged(Vec<Job>);

impl Outbox {
    pub fn new(
        database: Database,
        settings: Arc<Settings>,
        replica: ReplicaId,
        bus: Arc<dyn Bus>,
    ) -> anyhow::Result<Self> {
        let lane = |(destination, interest)| {
            (destination, Lane { interest, breaker: Mutex::default(), in_hand: Mutex::default() })
        };
        let lanes: BTreeMap<_, _> = Interest::configured(&settings)?.into_iter().map(lane).collect();
        let outward = lanes.keys().copied().filter(|destination| !destination.is_own());
        let outward = MemoryBus::with_lanes(outward, settings.outbox.queue.get());
        let (settler, lacks_redis, features) = Default::default();
        Ok(Self { database, settings, replica, bus, outward, settler, lanes, lacks_redis, features })
    }

    /// Those that this replica is set up for.
    pub fn destinations(&self) -> impl Iterator<Item = (Destination, &Interest)> {
        self.lanes.iter().map(|(destination, lane)| (*destination, &lane.interest))
    }

    pub fn interest(&self, destination: Destination) -> Option<&Interest> {
        self.lanes.get(&destination).map(|lane| &lane.interest)
    }

    pub fn replica(&self) -> &ReplicaId {
        &self.replica
    }

    pub fn features(&self) -> &Features {
        &self.features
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
            let copies = Vec::from_iter(copies.clone().filter(|_| destination.is_own()));
            let job = Job { copies, trace: TraceParent::current().filter(|_| destination.is_own()), ..job };
            store::insert_leased(txn, &job, commit, self.lease_time());
            jobs.push(job);
        }
        Staged(jobs)
    }

    /// Writes the jobs that will tell who has still not acknowledged these messages a few seconds from now.
    pub fn stage_notices(
        &self,
        txn: &Txn,
        commit: CommitId,
        messages: impl Iterator<Item = EventRef> + Clone,
    ) {
        let delay = self.settings.webhook_delivery.notify_seconds.get();
        for (destination, _) in
            self.destinations().filter(|(to, interest)| !to.is_own() && interest.covers_notices())
        {
            let notices = Vec::from_iter(messages.clone().map(EventRef::notice));
            if !notices.is_empty() {
                store::insert_delayed(txn, destination, commit, &notices, delay);
            }
        }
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
        self.bus_of(destination).check().is_err() || self.breaker(destination).is_failing()
    }

    /// False if the job was released instead.
    fn put_on_bus(&self, job: Job, put: fn(&(dyn Bus + 'static), Job) -> Result<()>) -> bool {
        let lease = job.lease.clone();
        let Err(refusal) = put(self.bus_of(lease.destination), job) else { return true };
        metric::OVERFLOWS.add_to([lease.destination.kind()], 1);
        self.settler.note(lease, Report::Released(refusal.cause()));
        false
    }

    fn bus_of(&self, destination: Destination) -> &(dyn Bus + 'static) {
        if destination.is_own() { &*self.bus } else { &self.outward }
    }

    fn breaker(&self, destination: Destination) -> parking_lot::MutexGuard<'_, Breaker> {
        self.lanes[&destination].breaker.lock()
    }

    fn lease_time(&self) -> std::time::Duration {
        self.settings.outbox.lease_seconds.get()
    }
}
