//! The two bounded queues of writes, one for each writer.
//!
//! Huge conversations have their own, so that they can be paced. All others share one, because their users overlap: two
//! writers would rewrite the same timelines, wait for each other, and deliver events out of turn.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::mpsc, time::Instant};

use super::write::{OVERLOADED, QueuedWrite};
use crate::model::{ConversationId, HUGE_FAN_OUT, LARGE_FAN_OUT, Result};

/// A new write is refused if the writer would need longer than this for those ahead of it.
const QUEUEING_DELAY_MAX: Duration = Duration::from_millis(500);
/// A queue always has room for this many full batches: the one in progress, and the next.
const BATCHES_ADMITTED: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum QueueKind {
    Ordinary,
    Huge,
}

impl QueueKind {
    pub const ALL: [Self; 2] = [Self::Ordinary, Self::Huge];

    fn for_members(members: usize) -> Self {
        if members > HUGE_FAN_OUT { Self::Huge } else { Self::Ordinary }
    }
}

/// A write in its queue.
pub struct Ticket {
    pub queued: QueuedWrite,
    /// An estimate of the rows that the write will touch.
    pub rows: usize,
    /// Whether its last try met another transaction's lock.
    pub is_blocked: bool,
    _guard: BusyGuard,
}

impl Ticket {
    pub fn conversation(&self) -> &ConversationId {
        &self.queued.write.conversation
    }
}

pub struct WriteQueues {
    state: Arc<Mutex<QueueState>>,
    receivers: Mutex<[Option<mpsc::Receiver<Ticket>>; 2]>,
}

struct QueueState {
    queues: [Queue; 2],
    busy: HashMap<ConversationId, InFlight>,
    /// The total length of all the `InFlight::awaiting_queue_switch` lists.
    awaiting_queue_switch: usize,
}

struct Queue {
    sender: mpsc::Sender<Ticket>,
    /// A batch takes no more writes once it has this many rows.
    batch_rows: usize,
    /// The rows of all its writes that have not been answered.
    rows: usize,
    /// How long the last batch took if it was full, and otherwise zero.
    batch_time: Duration,
    last_batch_at: Option<Instant>,
}

/// A conversation with writes in progress. They must all be in the same queue, or one could overtake another.
struct InFlight {
    queue: QueueKind,
    tickets: usize,
    /// Later writes, with their row estimates, that move to the other queue once all `tickets` have been answered.
    awaiting_queue_switch: Vec<(QueuedWrite, usize)>,
}

impl WriteQueues {
    pub fn new(capacity: usize, batch_rows: usize) -> Self {
        let mut receivers = [const { None }; 2];
        let queues = QueueKind::ALL.map(|kind| {
            let (sender, receiver) = mpsc::channel(capacity);
            receivers[kind as usize] = Some(receiver);
            // A paced batch is larger. Its cost is mostly the members' rows, which its messages share.
            let batch_rows = if kind == QueueKind::Huge { 4 * batch_rows } else { batch_rows };
            Queue { sender, batch_rows, rows: 0, batch_time: Duration::ZERO, last_batch_at: None }
        });
        let state = QueueState { queues, busy: HashMap::new(), awaiting_queue_switch: 0 };
        Self { state: Arc::new(Mutex::new(state)), receivers: Mutex::new(receivers) }
    }

    /// Fails if a write to a conversation of this size would find its queue full, or wait too long in it.
    pub(super) fn admit(&self, members: Option<usize>) -> Result<()> {
        let queue =
            &self.state.lock().queues[members.map_or(QueueKind::Ordinary, QueueKind::for_members) as usize];
        let batches = queue.rows / queue.batch_rows;
        let is_slow = batches >= BATCHES_ADMITTED && queue.batch_time * batches as u32 > QUEUEING_DELAY_MAX;
        if is_slow || queue.sender.capacity() == 0 { Err(OVERLOADED) } else { Ok(()) }
    }

    /// Queues a write. `members` is `None` if the conversation is not cached, in which case its first batch caches it.
    pub(super) fn push(&self, members: Option<usize>, queued: QueuedWrite) -> Result<()> {
        // Estimate high for an uncached conversation, since its member list has to be read too.
        let rows = queued.write.rows(members.unwrap_or(LARGE_FAN_OUT));
        let wanted = members.map(QueueKind::for_members);
        let state = &mut *self.state.lock();
        let queue = match state.busy.get_mut(&queued.write.conversation) {
            None => wanted.unwrap_or(QueueKind::Ordinary),
            Some(busy)
                if busy.awaiting_queue_switch.is_empty()
                    && wanted.is_none_or(|queue| queue == busy.queue) =>
            {
                busy.queue
            }
            Some(_) if state.awaiting_queue_switch >= state.queues[0].sender.max_capacity() => {
                return Err(queued.shed());
            }
            Some(busy) => {
                busy.awaiting_queue_switch.push((queued, rows));
                state.awaiting_queue_switch += 1;
                return Ok(());
            }
        };
        state.enter(&self.state, queue, queued, rows)
    }

    pub(super) fn receiver(&self, kind: QueueKind) -> mpsc::Receiver<Ticket> {
        self.receivers.lock()[kind as usize].take().expect("a queue has one writer")
    }

    pub(super) fn batch_rows(&self, kind: QueueKind) -> usize {
        self.state.lock().queues[kind as usize].batch_rows
    }

    /// Records a finished batch, from which [`Self::admit`] predicts the delay.
    pub(super) fn note_batch(&self, kind: QueueKind, rows: usize, time: Duration) {
        let queue = &mut self.state.lock().queues[kind as usize];
        queue.batch_time = if rows >= queue.batch_rows { time } else { Duration::ZERO };
        queue.last_batch_at = Some(Instant::now());
    }

    /// Whether the queue's writer has finished a batch within this time.
    pub(super) fn is_active(&self, kind: QueueKind, within: Duration) -> bool {
        self.state.lock().queues[kind as usize].last_batch_at.is_some_and(|at| at.elapsed() < within)
    }
}

impl QueueState {
    /// Puts a write in a queue, or sheds it if the queue is full. A ticket must not be dropped while the state is
    /// locked, because its guard takes the same lock.
    fn enter(
        &mut self,
        this: &Arc<Mutex<Self>>,
        kind: QueueKind,
        queued: QueuedWrite,
        rows: usize,
    ) -> Result<()> {
        let queue = &mut self.queues[kind as usize];
        let Ok(room) = queue.sender.try_reserve() else { return Err(queued.shed()) };
        queue.rows += rows;
        let conversation = queued.write.conversation.clone();
        let idle = InFlight { queue: kind, tickets: 0, awaiting_queue_switch: Vec::new() };
        self.busy.entry(conversation.clone()).or_insert(idle).tickets += 1;
        let guard = BusyGuard { conversation, rows, state: this.clone() };
        room.send(Ticket { queued, rows, is_blocked: false, _guard: guard });
        Ok(())
    }
}

/// Counts a ticket in its queue and in its conversation's [`InFlight`] for as long as it exists.
struct BusyGuard {
    conversation: ConversationId,
    rows: usize,
    state: Arc<Mutex<QueueState>>,
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        let state = &mut *self.state.lock();
        let Entry::Occupied(mut busy) = state.busy.entry(self.conversation.clone()) else { return };
        state.queues[busy.get().queue as usize].rows -= self.rows;
        busy.get_mut().tickets -= 1;
        if busy.get().tickets == 0 {
            let InFlight { queue, awaiting_queue_switch, .. } = busy.remove();
            let other = if queue == QueueKind::Huge { QueueKind::Ordinary } else { QueueKind::Huge };
            state.awaiting_queue_switch -= awaiting_queue_switch.len();
            for (queued, rows) in awaiting_queue_switch {
                // A write that is shed has been answered.
                let _ = state.enter(&self.state, other, queued, rows);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::messages::writer::write::{Origin, Write};

    fn send(text: &str) -> QueuedWrite {
        QueuedWrite::new(Write::example(text), Origin::Client, Instant::now(), None).0
    }

    #[test]
    fn a_busy_conversation_that_turns_out_huge_changes_queues_without_reordering() {
        let queues = WriteQueues::new(2, 4096);
        let mut ordinary = queues.receiver(QueueKind::Ordinary);
        let mut huge = queues.receiver(QueueKind::Huge);
        for (members, text) in [(None, "a"), (Some(500), "b"), (None, "c")] {
            queues.push(members, send(text)).unwrap();
        }
        assert!(queues.push(Some(500), send("no room to wait")).is_err());
        let first = ordinary.try_recv().unwrap();
        assert_eq!((ordinary.len(), huge.len()), (0, 0));

        drop(first);
        assert!(queues.push(Some(500), send("no room in the queue")).is_err());
        let mut next = || huge.try_recv().unwrap().queued.write.post().unwrap().message.body.text.clone();
        assert_eq!([next().unwrap(), next().unwrap()], ["b", "c"]);
        let state = queues.state.lock();
        assert!(state.busy.is_empty() && state.queues.iter().all(|queue| queue.rows == 0));
    }

    #[test]
    fn a_write_is_refused_only_behind_several_batches_that_are_slow_and_only_in_their_queue() {
        let queues = WriteQueues::new(100, 101);
        let _receiver = queues.receiver(QueueKind::Ordinary);
        let admits_behind = |batches: usize, millis| {
            while queues.state.lock().queues[QueueKind::Ordinary as usize].rows < 101 * batches {
                queues.push(Some(100), send("a")).unwrap();
            }
            queues.note_batch(QueueKind::Ordinary, 101, Duration::from_millis(millis));
            queues.admit(Some(100)).is_ok()
        };
        assert!(admits_behind(1, 3000));
        assert!(admits_behind(5, 100));
        assert!(!admits_behind(6, 100));
        assert!(queues.admit(Some(500)).is_ok());
    }
}
