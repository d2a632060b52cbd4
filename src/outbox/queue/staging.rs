//! Writes a transaction's jobs, and puts them on the bus once it has committed.
//!
//! An offline notice or a push notification is an ordinary job that is not due yet. It commits with its message, so there is
//! no timer that a crash could lose.

use std::sync::Arc;

use tokio::time::Instant;

use super::store::{insert_delayed, insert_leased};
use crate::{
    config::Settings,
    model::{CommitId, CommittedEvent, EventRef, Provider, ReplicaId},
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

impl Staged {
    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }
}

pub struct Outbox {
    pub settings: Arc<Settings>,
    pub replica: ReplicaId,
    pub lanes: Arc<Lanes>,
}

impl Outbox {
    /// Writes a job for each destination that wants any of these events, leased to this replica.
    pub fn stage(&self, txn: &Txn, commit: CommitId, events: &[Arc<CommittedEvent>]) -> Staged {
        let is_on =
            |lane: &&Arc<Lane>| lane.destination != Destination::Search || self.settings.search.enabled;
        let stage = |lane: &Arc<Lane>| {
            let wanted = Vec::from_iter(events.iter().filter(|event| lane.wants(event.addressed.event.kind)));
            let recipients = wanted.iter().map(|event| event.addressed.recipients.len()).max()?;
            let references = wanted.iter().map(|event| event.addressed.event.id).collect();
            let mut job = Job { recipients, ..self.new_job(lane.destination, references) };
            if lane.destination.is_internal() {
                job.payloads.extend(wanted.into_iter().filter(|event| event.is_visible_to_all()).cloned());
            }
            job.trace = TraceParent::current();
            insert_leased(txn, &job, commit, lane.lease_time);
            Some(job)
        };
        Staged(self.lanes.iter().filter(is_on).filter_map(stage).collect())
    }

    /// Adds to `staged` a job that puts these messages in the search index, and sends them nowhere else.
    pub fn stage_indexing(&self, txn: &Txn, commit: CommitId, messages: Vec<EventRef>, staged: &mut Staged) {
        if self.settings.search.enabled {
            staged.0.push(self.stage_one(txn, commit, self.lanes.of(Destination::Search), messages));
        }
    }

    /// Adds to `staged` the jobs that tell webhooks and the feed of a new report.
    pub fn stage_report(&self, txn: &Txn, commit: CommitId, report: EventRef, staged: &mut Staged) {
        let wants = |lane: &&Arc<Lane>| !lane.destination.is_internal() && lane.interest.covers_reports();
        staged.0.extend(
            self.lanes.iter().filter(wants).map(|lane| self.stage_one(txn, commit, lane, vec![report])),
        );
    }

    fn stage_one(&self, txn: &Txn, commit: CommitId, lane: &Lane, events: Vec<EventRef>) -> Job {
        let job = Job { trace: TraceParent::current(), ..self.new_job(lane.destination, events) };
        insert_leased(txn, &job, commit, lane.lease_time);
        job
    }

    pub(in crate::outbox) fn new_job(&self, destination: Destination, events: Vec<EventRef>) -> Job {
        Job::new(JobLease::first(destination, self.replica.clone()), Instant::now(), events)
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
                insert_delayed(txn, lane.destination, commit, &notices, delay, TraceParent::current());
            }
        }
    }

    /// Writes a delayed job for each push provider. It holds these messages, and the private events after which a
    /// user's badge may have to fall.
    pub fn stage_notifications(
        &self,
        txn: &Txn,
        commit: CommitId,
        messages: impl Iterator<Item = EventRef> + Clone,
        private: &[Arc<CommittedEvent>],
    ) {
        let delay = self.settings.webhook_delivery.notify_seconds.get();
        for lane in self.lanes.iter() {
            let Destination::Notify(provider) = lane.destination else { continue };
            // A browser shows every push, so its badge cannot be changed quietly.
            let private = private.iter().map(|event| &event.addressed.event);
            let private = private
                .filter(|event| provider != Provider::Web && event.kind.changes_own_view())
                .map(|event| event.id);
            let events = Vec::from_iter(messages.clone().filter_map(EventRef::notice).chain(private));
            if !events.is_empty() {
                insert_delayed(txn, lane.destination, commit, &events, delay, TraceParent::current());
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
