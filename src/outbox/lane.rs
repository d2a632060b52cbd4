//! A lane is one destination's queue and circuit breaker on this replica. Lanes are separate so that trouble in one
//! destination delays no other.
//!
//! In an outage, jobs are released instead of being retried one by one. After three failures in a row the breaker
//! opens. The lane's jobs then go back to the table in batches, where a healthy replica claims them at once, and this
//! replica claims one a second until one succeeds.

use std::{collections::BTreeMap, ops::Add, sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until};

use super::{
    bus::{Bus, MemoryBus},
    destination::{Destination, Interest},
    job::{Job, JobResult},
    queue::ResultBatcher,
};
use crate::{
    config::Settings,
    model::{Error, EventType, Result},
    platform::Breaker,
    telemetry::metric,
};

/// A worker takes jobs until they have this many events, which bounds how long a backlog delays a new job.
const EVENTS_PER_ROUND: usize = 256;
/// A search job waits this long for others to join it. Otherwise every commit of messages would cause a second commit,
/// to the index, which on SQLite takes turns with the first.
const SEARCH_LINGER: Duration = Duration::from_millis(200);
/// With this many jobs waiting there is no need to wait for more.
const LINGER_JOBS_MAX: usize = 32;

pub struct Lane {
    pub destination: Destination,
    pub interest: Interest,
    pub lease_time: Duration,
    pub(super) bus: Arc<dyn Bus>,
    results: Arc<ResultBatcher>,
    breaker: Mutex<Breaker>,
    /// For each job that the worker has taken off the bus, the time at which it reached this replica.
    in_progress: Mutex<Vec<Instant>>,
}

impl Lane {
    /// Whether the destination gets events of this type.
    pub fn wants(&self, kind: EventType) -> bool {
        if kind.is_only_for_devices() {
            self.destination == Destination::Push
        } else {
            self.interest.covers(kind)
        }
    }

    /// Sends a new job to any replica's worker. Returns false if the job was released to the table instead.
    pub(super) fn offer(&self, job: Job) -> bool {
        self.put_on_bus(job, Bus::offer)
    }

    /// Sends a job that this replica has claimed to its own worker.
    pub(super) fn keep(&self, job: Job) {
        self.put_on_bus(job, Bus::keep);
    }

    /// Waits for a job. The future can be cancelled without losing a job.
    pub async fn receive(&self) -> Job {
        self.bus.receive(self.destination).await
    }

    /// Returns `first` with the jobs that are waiting behind it. They count as in progress until [`Lane::finish`].
    pub async fn gather(&self, first: Job) -> Vec<Job> {
        if self.destination == Destination::Search && self.waiting() < LINGER_JOBS_MAX {
            sleep_until(first.leased_at + SEARCH_LINGER).await;
        }
        let mut events = first.events.len();
        let mut jobs = vec![first];
        while events < EVENTS_PER_ROUND
            && let Some(job) = self.bus.try_receive(self.destination).await
        {
            events += job.events.len().max(1);
            jobs.push(job);
        }
        self.in_progress.lock().extend(jobs.iter().map(|job| job.leased_at));
        jobs
    }

    pub fn finish(&self, jobs: &[Job]) {
        let mut in_progress = self.in_progress.lock();
        for job in jobs {
            if let Some(index) = in_progress.iter().position(|at| *at == job.leased_at) {
                in_progress.swap_remove(index);
            }
        }
    }

    /// Queues a job's result for the next batch of updates.
    pub fn report(&self, job: &Job, result: JobResult) {
        self.results.add(job.lease.clone(), result);
    }

    /// The time left on the job's lease, or `None` if it has expired.
    pub fn lease_left(&self, job: &Job) -> Option<Duration> {
        self.lease_time.checked_sub(job.leased_at.elapsed())
    }

    pub fn waiting(&self) -> usize {
        self.bus.waiting(self.destination)
    }

    /// How long the oldest job in the worker's hands has been on this replica.
    pub fn lag(&self) -> Duration {
        self.in_progress.lock().iter().min().map_or(Duration::ZERO, Instant::elapsed)
    }

    pub fn breaker(&self) -> MutexGuard<'_, Breaker> {
        self.breaker.lock()
    }

    /// Whether an outage is holding up the lane's jobs on this replica.
    pub fn is_stalled(&self) -> bool {
        self.bus.check().is_err() || self.breaker().is_failing()
    }

    fn put_on_bus(&self, job: Job, put: fn(&(dyn Bus + 'static), Job) -> Result<()>) -> bool {
        let lease = job.lease.clone();
        let Err(refusal) = put(&*self.bus, job) else { return true };
        metric::OVERFLOWS.add_to([self.destination.kind()], 1);
        self.results.add(lease, JobResult::Released(refusal.cause()));
        false
    }
}

/// A lane for each destination that this replica is set up for.
pub struct Lanes(BTreeMap<Destination, Arc<Lane>>);

impl Lanes {
    pub fn new(
        settings: &Settings,
        bus: &Arc<dyn Bus>,
        results: &Arc<ResultBatcher>,
    ) -> anyhow::Result<Self> {
        let interests = Interest::configured(settings)?;
        // Jobs for external destinations bypass the broker, which would only add a dependency.
        let external = interests.keys().copied().filter(|destination| !destination.is_internal());
        let in_process: Arc<dyn Bus> =
            Arc::new(MemoryBus::for_destinations(external, settings.outbox.queue.get()));
        let lane = |(destination, interest): (Destination, Interest)| {
            let lane = Lane {
                destination,
                interest,
                lease_time: settings.outbox.lease_seconds.get(),
                bus: if destination.is_internal() { bus } else { &in_process }.clone(),
                results: results.clone(),
                breaker: Mutex::default(),
                in_progress: Mutex::default(),
            };
            (destination, Arc::new(lane))
        };
        Ok(Self(interests.into_iter().map(lane).collect()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Lane>> {
        self.0.values()
    }

    pub fn require(&self, destination: Destination) -> Result<&Arc<Lane>> {
        let missing =
            || Error::invalid(format!("destination: {destination} is not in this replica's settings"));
        self.get(destination).ok_or_else(missing)
    }

    pub fn get(&self, destination: Destination) -> Option<&Arc<Lane>> {
        self.0.get(&destination)
    }

    /// Like [`Lanes::get`], but panics if the destination is not configured on this replica.
    pub fn of(&self, destination: Destination) -> &Arc<Lane> {
        &self.0[&destination]
    }

    pub fn read_gauges(&self) {
        let each = |combine: fn(f64, f64) -> f64, read: fn(&Lane) -> f64| {
            Destination::by_kind(self.iter().map(|lane| (lane.destination, read(lane))), combine)
        };
        let unrecorded =
            |lane: &Lane| (lane.in_progress.lock().len() + lane.results.waiting(lane.destination)) as f64;
        metric::CONSUMER_READY.set_all(each(f64::add, |lane| lane.waiting() as f64));
        metric::CONSUMER_UNACKED.set_all(each(f64::add, unrecorded));
        metric::CONSUMER_AGE.set_all(each(f64::max, |lane| lane.lag().as_secs_f64()));
        metric::BREAKER_OPEN.set_all(each(f64::max, |lane| lane.breaker().is_tripped().into()));
    }
}
