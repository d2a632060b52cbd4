//! Group commit. A writer takes all the writes that are waiting and commits them together. There is no timer, so a
//! single write commits at once and batches grow naturally under load. Only appends to streams may wait, for each other.
//!
//! A writer has one batch in progress. Starting the next while the last is flushed makes the batches smaller, and their
//! fixed cost outweighs what the overlap saves.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    queues::{QueueKind, Ticket, WriteQueues},
    runner::{BatchRunner, WriterServices},
};

/// How often blocked writes are retried when no new write arrives.
const BLOCKED_RETRY: Duration = Duration::from_millis(25);
/// The least time from one commit for huge conversations to the next, while other conversations are being written to.
/// Each such commit locks and rewrites every member's timeline, however many messages it holds.
const HUGE_PACE: Duration = Duration::from_millis(200);
/// A batch that has only appends waits until this long after the previous batch began, or until any other write comes.
/// A steady flow of appends would otherwise keep the writer flushing tiny batches.
const APPEND_PACE: Duration = Duration::from_millis(10);
const ACTIVE_WITHIN: Duration = Duration::from_secs(1);

pub struct BatchWriter {
    runner: BatchRunner,
    queues: Arc<WriteQueues>,
    kind: QueueKind,
    queue: mpsc::Receiver<Ticket>,
    batch_rows: usize,
}

/// Blocked writes do not count towards a batch's size.
fn rows_of(batch: &[Ticket]) -> usize {
    batch.iter().filter(|ticket| !ticket.is_blocked).map(|ticket| ticket.rows).sum()
}

impl BatchWriter {
    pub fn new(services: Arc<WriterServices>, kind: QueueKind) -> Self {
        let queues = services.queues.clone();
        let batch_rows = queues.batch_rows(kind);
        Self {
            runner: BatchRunner::new(services, batch_rows),
            queue: queues.receiver(kind),
            queues,
            kind,
            batch_rows,
        }
    }

    /// Commits batches until `stop` is cancelled, and then finishes the writes that are already queued.
    pub async fn run(mut self, stop: &CancellationToken) {
        let mut held = Vec::new();
        let mut appends_due = Instant::now();
        while let Some(mut batch) = self.next_batch(held, stop).await {
            self.gather_appends(&mut batch, appends_due).await;
            let started = Instant::now();
            appends_due = started + APPEND_PACE;
            let rows = rows_of(&batch);
            if rows > self.batch_rows / 2 {
                self.runner.wait_for_delivery().await;
            }
            held = self.runner.run(batch).await;
            self.queues.note_batch(self.kind, rows, started.elapsed());
            for ticket in held.drain(held.len().min(self.queue.max_capacity())..) {
                ticket.queued.shed();
            }
            let is_paced =
                self.kind == QueueKind::Huge && self.queues.is_active(QueueKind::Ordinary, ACTIVE_WITHIN);
            if is_paced && rows < self.batch_rows {
                sleep_until(started + HUGE_PACE).await;
            }
        }
    }

    /// Adds writes to a batch that has only appends, until it is due, is full or has anything else.
    async fn gather_appends(&mut self, batch: &mut Vec<Ticket>, due: Instant) {
        let mut may_wait = batch.iter().all(|ticket| ticket.queued.write.leaves_stream_open());
        let mut rows = rows_of(batch);
        let gather = async {
            while may_wait
                && rows < self.batch_rows
                && let Some(ticket) = self.queue.recv().await
            {
                (may_wait, rows) = (ticket.queued.write.leaves_stream_open(), rows + ticket.rows);
                batch.push(ticket);
            }
        };
        if Instant::now() < due {
            let _ = timeout_at(due, gather).await;
        }
    }

    /// Adds the writes that are waiting to those that the last batch deferred or found blocked.
    async fn next_batch(&mut self, mut batch: Vec<Ticket>, stop: &CancellationToken) -> Option<Vec<Ticket>> {
        if batch.is_empty() {
            batch.push(match stop.run_until_cancelled(self.queue.recv()).await {
                Some(ticket) => ticket?,
                None => {
                    self.queue.close();
                    self.queue.recv().await?
                }
            });
        } else if batch.iter().all(|ticket| ticket.is_blocked) {
            tokio::select! {
                Some(ticket) = self.queue.recv() => batch.push(ticket),
                () = sleep(BLOCKED_RETRY) => {}
            }
        }
        let mut rows = rows_of(&batch);
        while rows < self.batch_rows
            && let Ok(ticket) = self.queue.try_recv()
        {
            rows += ticket.rows;
            batch.push(ticket);
        }
        Some(batch)
    }
}
