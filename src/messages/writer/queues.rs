//! The two bounded send queues, one for each writer. Conversations of more than 32 members have their own queue, so
//! that they do not slow the small ones.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use crate::{
    journal::{MessageBody, NewMessage},
    model::{Caller, ConversationId, Error, LARGE_FAN_OUT, Message, Metadata, Result, User, UserKey},
    telemetry::{TraceParent, metric},
};

/// Senders are promised an answer within 5 s, and this leaves a second to spare.
pub const SEND_TIME_LIMIT: Duration = Duration::from_secs(4);
pub const NOT_IN_TIME: Error = Error::Unavailable("the database did not take the message in time");

/// A message's content counts towards the batch's row limit, as one row for every this many bytes.
const BYTES_PER_ROW: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub enum QueueKind {
    Small,
    Large,
}

#[derive(Clone)]
pub struct SendReceipt {
    pub message: Arc<Message>,
    /// True if an earlier request had already stored the message.
    pub duplicate: bool,
}

type Reply = oneshot::Sender<Result<SendReceipt>>;

/// A send that has not been answered.
pub struct QueuedSend {
    pub caller: Caller,
    /// The caller, or the user in whose name the system is sending.
    pub sender: Option<User>,
    pub conversation: ConversationId,
    pub message: NewMessage,
    pub deadline: Instant,
    /// Set once the conversation's budget has been charged, so that a retried transaction does not charge it twice.
    pub charged: AtomicBool,
    pub trace: Option<TraceParent>,
    pub reply: Reply,
}

impl QueuedSend {
    pub fn sender_key(&self) -> UserKey {
        self.sender.as_ref().map_or(UserKey::SYSTEM, |user| user.key)
    }

    /// How many rows the send counts as in a batch, for a conversation of this size.
    pub fn rows(&self, members: usize) -> usize {
        let MessageBody { text, metadata, mentions } = &self.message.body;
        let bytes = text.as_ref().map_or(0, String::len) + metadata.as_ref().map_or(0, Metadata::bytes);
        1 + members + mentions.len() + self.message.attachments.len() + bytes / BYTES_PER_ROW
    }
}

/// A send in its queue.
pub struct Ticket {
    pub send: QueuedSend,
    /// An estimate of the rows that the send will write.
    pub rows: usize,
    _guard: BusyGuard,
}

impl Ticket {
    pub fn answer(self, answer: Result<SendReceipt>) {
        match &answer {
            Ok(receipt) if receipt.duplicate => metric::DUPLICATES.add(1),
            Ok(_) => {
                metric::PERSISTED.add(1);
                metric::PERSIST_TIME
                    .record((Instant::now() + SEND_TIME_LIMIT - self.send.deadline).as_secs_f64());
            }
            Err(error) if error.is_outage() => metric::SENDS_FAILED.add_to(["unavailable"], 1),
            Err(Error::Store { .. }) => metric::SENDS_FAILED.add_to(["internal"], 1),
            Err(refusal) => {
                metric::SENDS_FAILED.add_to(["refused"], 1);
                metric::IDEMPOTENCY_CONFLICTS.add(matches!(refusal, Error::IdempotencyConflict));
            }
        }
        // The caller may have stopped waiting, which does not undo the send.
        let _ = self.send.reply.send(answer);
    }

    pub fn shed(self) {
        let _ = self.send.reply.send(Err(overloaded()));
    }
}

/// Builds the overload error and counts it in the metrics, so call it once for each rejected send.
fn overloaded() -> Error {
    metric::SENDS_FAILED.add_to(["overloaded"], 1);
    Error::Unavailable("too many sends are waiting")
}

pub struct SendQueues {
    traffic: Arc<Mutex<QueueState>>,
    receivers: Mutex<[Option<mpsc::Receiver<Ticket>>; 2]>,
}

struct QueueState {
    senders: [mpsc::Sender<Ticket>; 2],
    busy: HashMap<ConversationId, InFlight>,
    /// The total length of all the `InFlight::awaiting_queue_switch` lists.
    awaiting_queue_switch: usize,
}

/// A conversation with sends in progress. They must all be in the same queue, or one could overtake another.
struct InFlight {
    queue: QueueKind,
    tickets: usize,
    /// Later sends, with their row estimates, that move to the other queue once all `tickets` have been answered.
    awaiting_queue_switch: Vec<(QueuedSend, usize)>,
}

impl SendQueues {
    pub fn new(capacity: usize) -> Self {
        let (small, large) = (mpsc::channel(capacity), mpsc::channel(capacity));
        let traffic =
            QueueState { senders: [small.0, large.0], busy: HashMap::new(), awaiting_queue_switch: 0 };
        Self { traffic: Arc::new(Mutex::new(traffic)), receivers: Mutex::new([Some(small.1), Some(large.1)]) }
    }

    /// Queues a send. `members` is `None` if the conversation is not cached, in which case its first batch caches it.
    pub(in crate::messages) fn push(&self, members: Option<usize>, send: QueuedSend) -> Result<()> {
        // Estimate high for an uncached conversation, since its member list has to be read too.
        let rows = send.rows(members.unwrap_or(LARGE_FAN_OUT));
        let wanted =
            members.map(|members| if members > LARGE_FAN_OUT { QueueKind::Large } else { QueueKind::Small });
        let traffic = &mut *self.traffic.lock();
        let queue = match traffic.busy.get_mut(&send.conversation) {
            None => wanted.unwrap_or(QueueKind::Small),
            Some(busy)
                if busy.awaiting_queue_switch.is_empty()
                    && wanted.is_none_or(|queue| queue == busy.queue) =>
            {
                busy.queue
            }
            Some(_) if traffic.awaiting_queue_switch >= traffic.senders[0].max_capacity() => {
                return Err(overloaded());
            }
            Some(busy) => {
                busy.awaiting_queue_switch.push((send, rows));
                traffic.awaiting_queue_switch += 1;
                return Ok(());
            }
        };
        traffic.enter(&self.traffic, queue, send, rows).map_err(|_| overloaded())
    }

    pub(in crate::messages) fn receiver(&self, queue: QueueKind) -> mpsc::Receiver<Ticket> {
        self.receivers.lock()[queue as usize].take().expect("a queue has one writer")
    }
}

impl QueueState {
    /// Puts a send in a queue, or returns its reply channel if the queue is full. A ticket must not be dropped while
    /// `Traffic` is locked, because its guard takes the same lock.
    fn enter(
        &mut self,
        this: &Arc<Mutex<Self>>,
        queue: QueueKind,
        send: QueuedSend,
        rows: usize,
    ) -> Result<(), Reply> {
        let Ok(room) = self.senders[queue as usize].try_reserve() else { return Err(send.reply) };
        let conversation = send.conversation.clone();
        self.busy
            .entry(conversation.clone())
            .or_insert(InFlight { queue, tickets: 0, awaiting_queue_switch: Vec::new() })
            .tickets += 1;
        room.send(Ticket { send, rows, _guard: BusyGuard { conversation, traffic: this.clone() } });
        Ok(())
    }
}

/// Counts a ticket in its conversation's [`InFlight`] for as long as it exists.
struct BusyGuard {
    conversation: ConversationId,
    traffic: Arc<Mutex<QueueState>>,
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        let mut traffic = self.traffic.lock();
        let Entry::Occupied(mut busy) = traffic.busy.entry(self.conversation.clone()) else { return };
        busy.get_mut().tickets -= 1;
        if busy.get().tickets == 0 {
            let InFlight { queue, awaiting_queue_switch, .. } = busy.remove();
            let other = if queue == QueueKind::Small { QueueKind::Large } else { QueueKind::Small };
            traffic.awaiting_queue_switch -= awaiting_queue_switch.len();
            for (send, rows) in awaiting_queue_switch {
                if let Err(reply) = traffic.enter(&self.traffic, other, send, rows) {
                    let _ = reply.send(Err(overloaded()));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(text: &str) -> QueuedSend {
        QueuedSend {
            caller: Caller::System,
            sender: None,
            conversation: "c".parse().unwrap(),
            message: NewMessage {
                client_id: None,
                request_hash: None,
                body: MessageBody { text: Some(text.into()), ..MessageBody::default() },
                attachments: Vec::new(),
                reply_to: None,
                thread: None,
            },
            deadline: Instant::now(),
            charged: AtomicBool::new(false),
            trace: None,
            reply: oneshot::channel().0,
        }
    }

    #[test]
    fn a_busy_conversation_that_turns_out_large_changes_queues_without_reordering() {
        let queues = SendQueues::new(2);
        let mut small = queues.receiver(QueueKind::Small);
        let mut large = queues.receiver(QueueKind::Large);
        for (members, text) in [(None, "a"), (Some(500), "b"), (None, "c")] {
            queues.push(members, send(text)).unwrap();
        }
        assert!(queues.push(Some(500), send("no room to wait")).is_err());
        let first = small.try_recv().unwrap();
        assert_eq!((small.len(), large.len()), (0, 0));

        drop(first);
        assert!(queues.push(Some(500), send("no room in the queue")).is_err());
        let mut next = || large.try_recv().unwrap().send.message.body.text.unwrap();
        assert_eq!([next(), next()], ["b", "c"]);
        assert!(queues.traffic.lock().busy.is_empty());
    }

    #[test]
    fn a_long_message_takes_more_of_a_batch() {
        assert_eq!((send("hi").rows(2), send(&"x".repeat(16 << 10)).rows(2)), (3, 35));
    }
}
