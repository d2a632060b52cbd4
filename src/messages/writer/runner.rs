//! Takes one batch to its end: forwards it or commits it here, and answers its writes.
//!
//! Writes that are blocked by another transaction's lock are skipped. Finding them by splitting the batch would cost a
//! lock timeout for each blocked conversation. Instead, after one timeout the writer uses `SKIP LOCKED` for 10 s, and
//! keeps retrying the blocked writes.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::{
    admitted::Verdict,
    batch::{BatchRules, Committer},
    forward::Forwarder,
    queues::{Ticket, WriteQueues},
    write::{NOT_IN_TIME, OUTCOME_UNKNOWN, Origin},
};
use crate::{
    journal::LockWaiting,
    membership::CacheWarmer,
    model::StoreFailure,
    outbox::Destination,
    telemetry::{child_span, fail_if, metric},
};

/// How long the writer skips locked rows after a lock timeout. This is as long as a frozen replica can hold them. Only
/// another timeout renews the period, because a writer in this mode never queues for a lock and could starve on a busy
/// database.
const SKIP_LOCKED_FOR: Duration = Duration::from_secs(10);
/// A large batch waits while delivery is further behind than this. Otherwise jobs would outlive their payloads, and
/// reading those events back would slow delivery further.
const DELIVERY_LAG_MAX: Duration = Duration::from_millis(100);
const HOLD_BACK_MAX: Duration = Duration::from_millis(250);
const HOLD_BACK_POLL: Duration = Duration::from_millis(5);

/// What all the writers of a replica share.
pub struct WriterServices {
    pub queues: Arc<WriteQueues>,
    pub committer: Committer,
    pub warmer: CacheWarmer,
    /// `None` without Redis.
    pub forwarder: Option<Arc<Forwarder>>,
}

pub struct BatchRunner {
    services: Arc<WriterServices>,
    batch_rows: usize,
    skip_locked_until: Instant,
}

impl BatchRunner {
    pub fn new(services: Arc<WriterServices>, batch_rows: usize) -> Self {
        Self { services, batch_rows, skip_locked_until: Instant::now() }
    }

    /// Returns the writes that were deferred or blocked, in order. All the others have been answered.
    pub async fn run(&mut self, mut batch: Vec<Ticket>) -> Vec<Ticket> {
        self.services.warmer.warm(batch.iter().map(Ticket::conversation).collect()).await;
        if let Some(forwarder) = &self.services.forwarder {
            batch = forwarder.forward(without_late(batch)).await;
        }
        let mut held = Vec::new();
        // If the database rejected the batch, retry each write alone, so that one bad write does not fail the others.
        for mut ticket in self.commit(batch, &mut held).await {
            if ticket.queued.origin == Origin::Unanswered {
                // Alone, it could not tell whether the leader has stored a later message.
                ticket.queued.answer(Err(OUTCOME_UNKNOWN));
            } else if held.iter().any(|earlier| earlier.conversation() == ticket.conversation()) {
                ticket.is_blocked = true;
                held.push(ticket);
            } else {
                self.commit(vec![ticket], &mut held).await;
            }
        }
        held
    }

    /// Call it before a large batch. An outage of delivery holds nothing back, since sending must not depend on Redis or RabbitMQ.
    pub async fn wait_for_delivery(&self) {
        let push = self.services.committer.appender.outbox.lanes.of(Destination::Push);
        let is_behind = || push.lag() > DELIVERY_LAG_MAX && !push.is_stalled();
        let give_up_at = Instant::now() + HOLD_BACK_MAX;
        metric::HELD_BACK.add(is_behind());
        while is_behind() && Instant::now() < give_up_at {
            sleep(HOLD_BACK_POLL).await;
        }
    }

    /// Tries to commit the batch, and answers each write or adds it to `held`. If the database rejects a batch of
    /// several writes, it returns them all to be retried one at a time.
    async fn commit(&mut self, batch: Vec<Ticket>, held: &mut Vec<Ticket>) -> Vec<Ticket> {
        let batch = without_late(batch);
        if batch.is_empty() {
            return batch;
        }
        let skips = Instant::now() < self.skip_locked_until;
        let wait = if skips { LockWaiting::Never } else { LockWaiting::Briefly };
        let rules = BatchRules { wait, rows_max: self.batch_rows };
        let writes = Vec::from_iter(batch.iter().map(|ticket| &ticket.queued));
        let parents = Vec::from_iter(writes.iter().filter_map(|queued| queued.trace));
        let span = child_span!("commit", parents, messaging.batch.message_count = writes.len() as i64);
        let committed = self.services.committer.commit(&writes, rules).instrument(span.clone()).await;
        fail_if(&span, committed.is_err());
        drop(span);
        match committed {
            Ok((verdicts, jobs)) => {
                metric::BATCH_SIZE.record(batch.len() as f64);
                self.services.committer.appender.outbox.hand_over(jobs);
                held.extend(
                    batch.into_iter().zip(verdicts).filter_map(|(ticket, verdict)| settle(ticket, verdict)),
                );
            }
            Err(error) => match error.failure() {
                Some(StoreFailure::LockWait) => {
                    self.skip_locked_until = Instant::now() + SKIP_LOCKED_FOR;
                    held.extend(batch.into_iter().filter_map(|ticket| settle(ticket, Verdict::Blocked)));
                }
                Some(StoreFailure::Fault | StoreFailure::Duplicate) if batch.len() > 1 => return batch,
                _ => batch.into_iter().for_each(|ticket| ticket.queued.answer(Err(error.clone()))),
            },
        }
        Vec::new()
    }
}

/// Answers the writes whose deadline has passed, and returns the others.
fn without_late(mut batch: Vec<Ticket>) -> Vec<Ticket> {
    let now = Instant::now();
    for late in batch.extract_if(.., |ticket| ticket.queued.deadline <= now) {
        late.queued.answer(Err(NOT_IN_TIME));
    }
    batch
}

/// Answers the write, or returns it if it needs another try.
fn settle(mut ticket: Ticket, verdict: Verdict) -> Option<Ticket> {
    match verdict {
        Verdict::Answer(answer) => {
            ticket.queued.answer(answer);
            return None;
        }
        Verdict::Deferred { rows } => (ticket.rows, ticket.is_blocked) = (rows, false),
        Verdict::Blocked => ticket.is_blocked = true,
    }
    Some(ticket)
}
