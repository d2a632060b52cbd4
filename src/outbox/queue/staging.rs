//! Writes a transaction's jobs, and puts them on the bus once it has committed.
//!
//! An offline notice is an ordinary job for its webhook that is not due yet. It commits with its message, so there is
//! no timer that a crash could lose.

use std::sync::Arc;

use tokio::time::Instant;

use super::store::{insert_delayed, insert_leased};
use crate::{
    config::Settings,
    model::{AddressedEvent, CommitId, EventRef, ReplicaId},
    outbox::{
        destination::Destination,
        job::{Job, JobLease},
        lane::{Lane, Lanes},
    },
    platform::Txn,
    telemetry::{TraceParent, metric},
};

/// The jobs of a transaction. Pass them to [`Outbox::hand_over`] once it has committed.
#[must_use]
#[derive(Default)]
pub struct Staged(pub(in crate::outbox) Vec<Job>);

pub struct Outbox {
    pub settings: Arc<Settings>,
    pub replica: ReplicaId,
    pub lanes: Arc<Lanes>,
}

impl Outbox {
    /// The destinations that want at least one of these events.
    pub fn destinations_for(&self, events: &[AddressedEvent]) -> Vec<Destination> {
        let wants = |lane: &&Arc<Lane>| {
            let is_on = lane.destination != Destination::Search || self.settings.search.enabled;
            is_on && events.iter().any(|addressed| lane.interest.covers(addressed.event.kind))
        };
        self.lanes.iter().filter(wants).map(|lane| lane.destination).collect()
    }

    /// Writes one job for each destination, leased to this replica.
    ///
    /// `payloads` are the events themselves, if the writer has them. They stay in memory and save the consumer a read.
    pub fn stage(
        &self,
        txn: &Txn,
        commit: CommitId,
        destinations: &[Destination],
        events: Vec<EventRef>,
        payloads: Option<Arc<[AddressedEvent]>>,
    ) -> Staged {
        let trace = TraceParent::current();
        let stage = |&destination: &Destination| {
            let lease = JobLease::first(destination, self.replica.clone());
            let mut job = Job::new(lease, Instant::now(), events.clone());
            if destination.is_internal() {
                job.payloads.extend(payloads.clone());
                job.trace = trace;
            }
            insert_leased(txn, &job, commit, self.settings.outbox.lease_seconds.get());
            job
        };
        Staged(destinations.iter().map(stage).collect())
    }

    /// Writes the offline notices for these messages: delayed jobs that tell webhooks who has still not acknowledged
    /// them a few seconds from now.
    pub fn stage_notices(
        &self,
        txn: &Txn,
        commit: CommitId,
        messages: impl Iterator<Item = EventRef> + Clone,
    ) {
        let delay = self.settings.webhook_delivery.notify_seconds.get();
        for lane in
            self.lanes.iter().filter(|lane| !lane.destination.is_internal() && lane.interest.covers_notices())
        {
            let notices = Vec::from_iter(messages.clone().filter_map(EventRef::notice));
            if !notices.is_empty() {
                insert_delayed(txn, lane.destination, commit, &notices, delay);
            }
        }
    }

    /// Puts committed jobs on the bus without waiting. A job that the bus refuses is released to the table.
    pub fn hand_over(&self, staged: Staged) {
        for job in staged.0 {
            let messages = job.new_messages();
            // Without a broker, a job counts as confirmed now. With one, it is counted when the confirm arrives.
            if self.lanes.of(job.lease.destination).offer(job) && self.settings.amqp_url.is_none() {
                metric::BROKER_CONFIRMED.add(messages);
            }
        }
    }
}
