//! Group commit. A writer takes whatever is waiting and commits it together; with no timer, a lone message
//! commits at once, and batches grow by themselves under load.

use std::time::Duration;

use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{Lane, Messages, NOT_IN_TIME, batch::Verdict, lanes::Ticket};
use crate::{
    journal::Wait,
    model::StoreFailure,
    telemetry::{Span, metric},
};

/// After a lock timeout, the writer steps around held rows for as long as a frozen replica can hold them.
/// Only a timeout renews this: a wary writer never queues for a lock, so on a busy database it could starve.
const WARY_FOR: Duration = Duration::from_secs(10);
/// How often sends that are blocked try again when no new send comes.
const BLOCKED_RETRY: Duration = Duration::from_millis(25);

struct Writer<'a> {
    messages: &'a Messages,
    queue: mpsc::Receiver<Ticket>,
    /// Sends that the last batch did not settle, in order. They go before any new one.
    held: Vec<Ticket>,
    /// The rows of those among `held` that only need room. Blocked ones cost the next batch nothing.
    deferred_rows: usize,
    wary_until: Instant,
}

impl Messages {
    /// After `stop` it still settles everything that was queued.
    pub async fn run_writer(&self, lane: Lane, stop: &CancellationToken) {
        let queue = self.lanes.receiver(lane);
        let mut writer =
            Writer { messages: self, queue, held: Vec::new(), deferred_rows: 0, wary_until: Instant::now() };
        while let Some(batch) = writer.next_batch(stop).await {
            writer.settle(batch).await;
        }
    }
}

impl Writer<'_> {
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
        while rows < self.messages.settings.database.batch_rows.get()
            && let Ok(ticket) = self.queue.try_recv()
        {
            rows += ticket.rows;
            batch.push(ticket);
        }
        Some(batch)
    }

    async fn settle(&mut self, batch: Vec<Ticket>) {
        // One send that the database refuses must not take its neighbours with it.
        for ticket in self.commit(batch).await {
            let conversation = &ticket.send.conversation;
            if self.held.iter().any(|earlier| earlier.send.conversation == *conversation) {
                self.hold(ticket);
            } else {
                self.commit(vec![ticket]).await;
            }
        }
    }

    /// Answers or holds every send, unless one of several is faulty: then it returns them all.
    async fn commit(&mut self, mut batch: Vec<Ticket>) -> Vec<Ticket> {
        self.messages.membership.warm(batch.iter().map(|ticket| &ticket.send.conversation).collect()).await;
        let now = Instant::now();
        batch
            .extract_if(.., |ticket| ticket.send.deadline <= now)
            .for_each(|late| late.answer(Err(NOT_IN_TIME)));
        if batch.is_empty() {
            return batch;
        }
        let wait = if now < self.wary_until { Wait::Never } else { Wait::Briefly };
        let sends: Vec<_> = batch.iter().map(|ticket| &ticket.send).collect();
        let mut span = Span::shared("commit", sends.iter().filter_map(|send| send.trace));
        span.set("messaging.batch.message_count", sends.len() as i64);
        let committed = span.around(self.messages.commit(&sends, wait)).await;
        span.fail_if(committed.is_err());
        drop(span);
        match committed {
            Ok((verdicts, jobs)) => {
                metric::BATCH_SIZE.record(batch.len() as f64);
                self.messages.outbox.hand_over(jobs);
                batch.into_iter().zip(verdicts).for_each(|(ticket, verdict)| self.carry_out(ticket, verdict));
            }
            Err(error) => match error.failure() {
                Some(StoreFailure::LockWait) => {
                    self.wary_until = Instant::now() + WARY_FOR;
                    batch.into_iter().for_each(|ticket| self.hold(ticket));
                }
                Some(StoreFailure::Fault | StoreFailure::Duplicate) if batch.len() > 1 => return batch,
                _ => batch.into_iter().for_each(|ticket| ticket.answer(Err(error.clone()))),
            },
        }
        Vec::new()
    }

    fn carry_out(&mut self, ticket: Ticket, verdict: Verdict) {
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
        if self.held.len() < self.messages.settings.database.send_queue.get() {
            self.held.push(ticket);
        } else {
            ticket.shed();
        }
    }
}
