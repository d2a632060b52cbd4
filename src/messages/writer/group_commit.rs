//! Group commit. A writer takes all the writes that are waiting and commits them together. There is no timer, so a
//! single write commits at once and batches grow naturally under load.
//!
//! On MySQL the writer is pipelined: once a batch holds all its locks, the next one starts, and is prepared while the
//! first is written and flushed. A conversation is in one batch at a time, so its writes keep their order even if a
//! batch has to be tried again.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    queues::{QueueKind, Ticket},
    runner::{BatchRunner, WriterServices},
};
use crate::model::ConversationId;

/// How often blocked writes are retried when no new write arrives.
const BLOCKED_RETRY: Duration = Duration::from_millis(25);
/// The least time from one commit for huge conversations to the next, while other conversations are being written to.
/// Each such commit locks and rewrites every member's timeline, however many messages it holds.
const HUGE_PACE: Duration = Duration::from_millis(200);
const ACTIVE_WITHIN: Duration = Duration::from_secs(1);

pub struct BatchWriter {
    runner: Arc<BatchRunner>,
    queue: mpsc::Receiver<Ticket>,
    /// Writes that have left the queue and are in no batch, in order.
    held: Vec<Ticket>,
    /// The conversations of the batches in progress.
    in_progress: HashSet<ConversationId>,
    retry_blocked_at: Instant,
    rest_until: Instant,
}

impl BatchWriter {
    pub fn new(services: Arc<WriterServices>, kind: QueueKind) -> Self {
        Self {
            queue: services.queues.receiver(kind),
            runner: Arc::new(BatchRunner::new(services, kind)),
            held: Vec::new(),
            in_progress: HashSet::default(),
            retry_blocked_at: Instant::now(),
            rest_until: Instant::now(),
        }
    }

    /// Commits batches until `stop` is cancelled, and then finishes the writes that are already queued.
    pub async fn run(mut self, stop: &CancellationToken) {
        let runner = &*self.runner.clone();
        // SQLite has one write connection, so a second batch could only wait, and would miss the writes that came then.
        let depth = runner.services.committer.database.dialect().pick(1, 2);
        let mut running = FuturesUnordered::new();
        let mut may_overlap = false;
        let mut is_drained = false;
        while !(is_drained && running.is_empty() && self.held.is_empty()) {
            let now = Instant::now();
            let has_room = running.is_empty() || may_overlap && running.len() < depth;
            let may_start = has_room && now >= self.rest_until;
            if may_start && let Some(batch) = self.next_batch(now) {
                let conversations = Vec::from_iter(batch.iter().map(Ticket::conversation).cloned());
                self.in_progress.extend(conversations.iter().cloned());
                running.push(async move { (conversations, runner.run(batch).await) });
                may_overlap = false;
                continue;
            }
            let alarm = [self.rest_until, self.retry_blocked_at].into_iter().find(|at| now < *at);
            let takes_more = may_start && !is_drained && self.held_rows() < runner.batch_rows;
            tokio::select! {
                biased;
                Some((conversations, unanswered)) = running.next() => self.take_back(&conversations, unanswered),
                () = runner.next_may_start.notified(), if !may_overlap => may_overlap = true,
                () = stop.cancelled(), if !self.queue.is_closed() => self.queue.close(),
                ticket = self.queue.recv(), if takes_more => {
                    is_drained = ticket.is_none();
                    self.held.extend(ticket);
                }
                () = sleep_until(alarm.unwrap_or(now)), if alarm.is_some() => {}
            }
        }
    }

    /// Blocked writes do not count towards a batch's size.
    fn held_rows(&self) -> usize {
        self.held.iter().filter(|ticket| !ticket.is_blocked).map(|ticket| ticket.rows).sum()
    }

    fn next_batch(&mut self, now: Instant) -> Option<Vec<Ticket>> {
        let mut rows = self.held_rows();
        while rows < self.runner.batch_rows
            && let Ok(ticket) = self.queue.try_recv()
        {
            rows += ticket.rows;
            self.held.push(ticket);
        }
        let is_free = |ticket: &Ticket| !self.in_progress.contains(ticket.conversation());
        let is_due = |ticket: &Ticket| !ticket.is_blocked || now >= self.retry_blocked_at;
        if !self.held.iter().any(|ticket| is_due(ticket) && is_free(ticket)) {
            return None;
        }
        let batch = self.held.extract_if(.., |ticket| is_free(ticket)).collect();
        let BatchRunner { kind, services, batch_rows, .. } = &*self.runner;
        if *kind == QueueKind::Huge
            && rows < *batch_rows
            && services.queues.are_others_active(*kind, ACTIVE_WITHIN)
        {
            self.rest_until = now + HUGE_PACE;
        }
        Some(batch)
    }

    /// Puts the writes that a batch left unanswered ahead of those that came after them.
    fn take_back(&mut self, conversations: &[ConversationId], unanswered: Vec<Ticket>) {
        for conversation in conversations {
            self.in_progress.remove(conversation);
        }
        if unanswered.iter().any(|ticket| ticket.is_blocked) {
            self.retry_blocked_at = Instant::now() + BLOCKED_RETRY;
        }
        self.held.splice(..0, unanswered);
        let mut blocked = 0;
        let is_too_many = |ticket: &mut Ticket| {
            blocked += usize::from(ticket.is_blocked);
            ticket.is_blocked && blocked > self.queue.max_capacity()
        };
        for ticket in self.held.extract_if(.., is_too_many) {
            ticket.queued.shed();
        }
    }
}
