//! Group commit. A writer takes all the sends that are waiting and commits them together. There is no timer, so a
//! single message commits at once and batches grow naturally under load.
//!
//! Sends that are blocked by another transaction's lock are skipped. Finding them by splitting the batch would cost a
//! lock timeout for each blocked conversation. Instead, after one timeout the writer uses `SKIP LOCKED` for 10 s, and
//! keeps retrying the blocked sends.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    batch::{Committer, Verdict},
    queues::{NOT_IN_TIME, QueueKind, SendQueues, Ticket},
};
use crate::{
    journal::LockWaiting,
    membership::CacheWarmer,
    model::StoreFailure,
    telemetry::{child_span, fail_if, metric},
};

/// How long the writer skips locked rows after a lock timeout. This is as long as a frozen replica can hold them. Only
/// another timeout renews the period, because a writer in this mode never queues for a lock and could starve on a busy
/// database.
const SKIP_LOCKED_FOR: Duration = Duration::from_secs(10);
/// How often blocked sends are retried when no new send arrives.
const BLOCKED_RETRY: Duration = Duration::from_millis(25);

pub struct BatchWriter {
    committer: Arc<Committer>,
    warmer: Arc<CacheWarmer>,
    queue: mpsc::Receiver<Ticket>,
    /// Sends that the last batch deferred or found blocked, in order. They go ahead of any new send.
    held: Vec<Ticket>,
    /// The total rows of the sends in `held` that were deferred for lack of room. Blocked sends do not count towards
    /// the next batch's size.
    deferred_rows: usize,
    skip_locked_until: Instant,
}

impl BatchWriter {
    pub fn new(
        queues: &SendQueues,
        kind: QueueKind,
        committer: Arc<Committer>,
        warmer: Arc<CacheWarmer>,
    ) -> Self {
        let queue = queues.receiver(kind);
        Self {
            committer,
            warmer,
            queue,
            held: Vec::new(),
            deferred_rows: 0,
            skip_locked_until: Instant::now(),
        }
    }

    /// Commits batches until `stop` is cancelled, and then finishes the sends that are already queued.
    pub async fn run(mut self, stop: &CancellationToken) {
        while let Some(batch) = self.next_batch(stop).await {
            self.commit_or_split(batch).await;
        }
    }

    async fn next_batch(&mut self, stop: &CancellationToken) -> Option<Vec<Ticket>> {
        let mut batch = std::mem::take(&mut self.held);
        let mut rows = std::mem::take(&mut self.deferred_rows);
        let first = if batch.is_empty() {
            Some(match stop.run_until_cancelled(self.queue.recv()).await {
                Some(ticket) => ticket?,
                None => {
                    self.queue.close();
                    self.queue.recv().await?
                }
            })
        } else if rows == 0 {
            tokio::select! {
                Some(ticket) = self.queue.recv() => Some(ticket),
                () = sleep(BLOCKED_RETRY) => None,
            }
        } else {
            None
        };
        rows += first.as_ref().map_or(0, |ticket| ticket.rows);
        batch.extend(first);
        while rows < self.committer.rows_max
            && let Ok(ticket) = self.queue.try_recv()
        {
            rows += ticket.rows;
            batch.push(ticket);
        }
        Some(batch)
    }

    async fn commit_or_split(&mut self, batch: Vec<Ticket>) {
        // If the database rejected the batch, retry each send alone, so that one bad send does not fail the others.
        for ticket in self.commit(batch).await {
            let conversation = &ticket.send.conversation;
            if self.held.iter().any(|earlier| earlier.send.conversation == *conversation) {
                self.hold(ticket);
            } else {
                self.commit(vec![ticket]).await;
            }
        }
    }

    /// Tries to commit the batch, and answers or holds each send. If the database rejects a batch of several sends, it
    /// returns them all to be retried one at a time.
    async fn commit(&mut self, mut batch: Vec<Ticket>) -> Vec<Ticket> {
        self.warmer.warm(batch.iter().map(|ticket| &ticket.send.conversation).collect()).await;
        let now = Instant::now();
        batch
            .extract_if(.., |ticket| ticket.send.deadline <= now)
            .for_each(|late| late.answer(Err(NOT_IN_TIME)));
        if batch.is_empty() {
            return batch;
        }
        let wait = if now < self.skip_locked_until { LockWaiting::Never } else { LockWaiting::Briefly };
        let sends: Vec<_> = batch.iter().map(|ticket| &ticket.send).collect();
        let parents = Vec::from_iter(sends.iter().filter_map(|send| send.trace));
        let span = child_span!("commit", parents, messaging.batch.message_count = sends.len() as i64);
        let committed = self.committer.commit(&sends, wait).instrument(span.clone()).await;
        fail_if(&span, committed.is_err());
        drop(span);
        match committed {
            Ok((verdicts, jobs)) => {
                metric::BATCH_SIZE.record(batch.len() as f64);
                self.committer.appender.outbox.hand_over(jobs);
                batch
                    .into_iter()
                    .zip(verdicts)
                    .for_each(|(ticket, verdict)| self.apply_verdict(ticket, verdict));
            }
            Err(error) => match error.failure() {
                Some(StoreFailure::LockWait) => {
                    self.skip_locked_until = Instant::now() + SKIP_LOCKED_FOR;
                    batch.into_iter().for_each(|ticket| self.hold(ticket));
                }
                Some(StoreFailure::Fault | StoreFailure::Duplicate) if batch.len() > 1 => return batch,
                _ => batch.into_iter().for_each(|ticket| ticket.answer(Err(error.clone()))),
            },
        }
        Vec::new()
    }

    fn apply_verdict(&mut self, ticket: Ticket, verdict: Verdict) {
        match verdict {
            Verdict::Answer(answer) => ticket.answer(answer),
            Verdict::Deferred { rows } => {
                self.deferred_rows += rows;
                self.held.push(ticket);
            }
            Verdict::Blocked => self.hold(ticket),
        }
    }

    fn hold(&mut self, ticket: Ticket) {
        if self.held.len() < self.queue.max_capacity() {
            self.held.push(ticket);
        } else {
            ticket.shed();
        }
    }
}
