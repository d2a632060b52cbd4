//! The queues in front of the writers. Large groups have their own, so that they do not slow small talk.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, atomic::AtomicBool},
};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{Receipt, SEND_TIME_LIMIT};
use crate::{
    journal::{Body, NewMessage},
    model::{CROWD, Caller, ConversationId, Error, Metadata, Result, User, UserKey},
    telemetry::{TraceParent, metric},
};

/// Content counts towards a batch's limit too, at this many bytes to the row.
const BYTES_PER_ROW: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    Small,
    Large,
}

type Reply = oneshot::Sender<Result<Receipt>>;

/// A send that has not been answered.
pub(super) struct Queued {
    pub caller: Caller,
    /// The caller, or whom the system speaks for.
    pub sender: Option<User>,
    pub conversation: ConversationId,
    pub message: NewMessage,
    pub deadline: Instant,
    /// Its conversation's budget has paid for it, so a transaction that runs again must not charge twice.
    pub charged: AtomicBool,
    pub trace: Option<TraceParent>,
    pub reply: Reply,
}

impl Queued {
    pub fn sender_key(&self) -> UserKey {
        self.sender.as_ref().map_or(UserKey::SYSTEM, |user| user.key)
    }

    /// What it takes of a batch, in a conversation of this size.
    pub fn rows(&self, members: usize) -> usize {
        let Body { text, metadata, mentions } = &self.message.body;
        let bytes = text.as_ref().map_or(0, String::len) + metadata.as_ref().map_or(0, Metadata::bytes);
        1 + members + mentions.len() + self.message.attachments.len() + bytes / BYTES_PER_ROW
    }
}

/// A send in its lane.
pub(super) struct Ticket {
    pub send: Queued,
    /// A guess at the rows that it will write.
    pub rows: usize,
    _place: Place,
}

impl Ticket {
    pub fn answer(self, answer: Result<Receipt>) {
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
        // The caller may have gone; the message stands all the same.
        let _ = self.send.reply.send(answer);
    }

    pub fn shed(self) {
        let _ = self.send.reply.send(Err(overloaded()));
    }
}

/// Call once for each send that gets it.
fn overloaded() -> Error {
    metric::SENDS_FAILED.add_to(["overloaded"], 1);
    Error::Unavailable("too many sends are waiting")
}

pub(super) struct Lanes {
    traffic: Arc<Mutex<Traffic>>,
    receivers: Mutex<[Option<mpsc::Receiver<Ticket>>; 2]>,
}

struct Traffic {
    senders: [mpsc::Sender<Ticket>; 2],
    busy: HashMap<ConversationId, Busy>,
    /// The length of every `Busy::changing` together.
    changing: usize,
}

/// A conversation with sends under way. They are all in one lane, or one could overtake another.
struct Busy {
    lane: Lane,
    tickets: usize,
    /// Later sends, with their rows, that go to the other lane as soon as `tickets` have been answered.
    changing: Vec<(Queued, usize)>,
}

impl Lanes {
    pub fn new(capacity: usize) -> Self {
        let (small, large) = (mpsc::channel(capacity), mpsc::channel(capacity));
        let traffic = Traffic { senders: [small.0, large.0], busy: HashMap::new(), changing: 0 };
        Self { traffic: Arc::new(Mutex::new(traffic)), receivers: Mutex::new([Some(small.1), Some(large.1)]) }
    }

    /// `members` is `None` for a conversation that is not cached. The first batch finds its size out.
    pub fn push(&self, members: Option<usize>, send: Queued) -> Result<()> {
        // The guess is high, since such a conversation's member list has to be read.
        let rows = send.rows(members.unwrap_or(CROWD));
        let wanted = members.map(|members| if members > CROWD { Lane::Large } else { Lane::Small });
        let traffic = &mut *self.traffic.lock();
        let lane = match traffic.busy.get_mut(&send.conversation) {
            None => wanted.unwrap_or(Lane::Small),
            Some(busy) if busy.changing.is_empty() && wanted.is_none_or(|lane| lane == busy.lane) => {
                busy.lane
            }
            Some(_) if traffic.changing >= traffic.senders[0].max_capacity() => return Err(overloaded()),
            Some(busy) => {
                busy.changing.push((send, rows));
                traffic.changing += 1;
                return Ok(());
            }
        };
        traffic.enter(&self.traffic, lane, send, rows).map_err(|_| overloaded())
    }

    pub fn receiver(&self, lane: Lane) -> mpsc::Receiver<Ticket> {
        self.receivers.lock()[lane as usize].take().expect("a lane has one writer")
    }
}

impl Traffic {
    /// If the lane has no room, gives back the way to answer. No ticket may be dropped under the lock.
    fn enter(&mut self, this: &Arc<Mutex<Self>>, lane: Lane, send: Queued, rows: usize) -> Result<(), Reply> {
        let Ok(room) = self.senders[lane as usize].try_reserve() else { return Err(send.reply) };
        let conversation = send.conversation.clone();
        self.busy
            .entry(conversation.clone())
            .or_insert(Busy { lane, tickets: 0, changing: Vec::new() })
            .tickets += 1;
        room.send(Ticket { send, rows, _place: Place { conversation, traffic: this.clone() } });
        Ok(())
    }
}

/// Counts a ticket in its conversation's [`Busy`] for as long as it exists.
struct Place {
    conversation: ConversationId,
    traffic: Arc<Mutex<Traffic>>,
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut traffic = self.traffic.lock();
        let Entry::Occupied(mut busy) = traffic.busy.entry(self.conversation.clone()) else { return };
        busy.get_mut().tickets -= 1;
        if busy.get().tickets == 0 {
            let Busy { lane, changing, .. } = busy.remove();
            let other = if lane == Lane::Small { Lane::Large } else { Lane::Small };
            traffic.changing -= changing.len();
            for (send, rows) in changing {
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

    fn send(text: &str) -> Queued {
        Queued {
            caller: Caller::System,
            sender: None,
            conversation: "c".parse().unwrap(),
            message: NewMessage {
                client_id: None,
                request_hash: None,
                body: Body { text: Some(text.into()), ..Body::default() },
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
    fn a_busy_conversation_that_turns_out_large_changes_lanes_without_reordering() {
        let lanes = Lanes::new(2);
        let (mut small, mut large) = (lanes.receiver(Lane::Small), lanes.receiver(Lane::Large));
        for (members, text) in [(None, "a"), (Some(500), "b"), (None, "c")] {
            lanes.push(members, send(text)).unwrap();
        }
        assert!(lanes.push(Some(500), send("no room to wait")).is_err());
        let first = small.try_recv().unwrap();
        assert_eq!((small.len(), large.len()), (0, 0));

        drop(first);
        assert!(lanes.push(Some(500), send("no room in the lane")).is_err());
        let mut next = || large.try_recv().unwrap().send.message.body.text.unwrap();
        assert_eq!([next(), next()], ["b", "c"]);
        assert!(lanes.traffic.lock().busy.is_empty());
    }

    #[test]
    fn a_long_message_takes_more_of_a_batch() {
        assert_eq!((send("hi").rows(2), send(&"x".repeat(16 << 10)).rows(2)), (3, 35));
    }
}
