//! A session's mailbox, through which the router, the sweep, the cursor writer and the socket reach the session without
//! ever waiting for it.
//!
//! New messages and private events travel with their job in memory, as cached payloads, so the router needs no read and
//! renders each event once for all its recipients. That is safe because every recipient was a member when the event
//! committed. The router uses a payload for at most 0.5 s, and a session for a further 1 s. After that, and for every
//! other kind of event, the event is read from SQL under the visibility rule.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexSet;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, time::Instant};

use super::routes::Route;
use crate::{
    model::{ConnectionNumber, ConversationKey, DeviceKey, Error, Event, Result, UserKey, UserSeq},
    telemetry::{TraceParent, child_span, metric},
};

/// A cached payload that has waited this long is dropped, and the event is read with the user's current permissions.
const PAYLOAD_GOOD_FOR: Duration = Duration::from_secs(1);

/// Once this many signals are waiting for a slow client, further ones are dropped.
const SIGNALS_MAX: usize = 256;
const SPANS_MAX: usize = 16;

/// An event's JSON without its `user_seq`, rendered once for all its recipients.
#[derive(Clone, Serialize, Deserialize)]
pub struct RenderedEvent {
    pub json: Arc<str>,
    /// The time of the event's commit, in milliseconds.
    pub at: i64,
}

impl From<&Event> for RenderedEvent {
    fn from(event: &Event) -> Self {
        Self {
            json: serde_json::to_string(event).expect("an event has only string keys").into(),
            at: event.at.millis(),
        }
    }
}

pub type ConnectionId = (DeviceKey, ConnectionNumber);

pub struct Mailbox {
    pub user: UserKey,
    pub route: Route,
    state: Mutex<MailboxState>,
    pub changed: Notify,
    /// Whether the session is in the queue of the `PacedWaker`.
    pub is_queued_to_wake: AtomicBool,
    /// The size of the events that the session has taken and is still writing.
    bytes_being_written: AtomicUsize,
}

/// A guard that counts the events being written towards the session's backlog until it is dropped.
pub struct WriteGuard<'a>(&'a AtomicUsize);

impl Drop for WriteGuard<'_> {
    fn drop(&mut self) {
        self.0.store(0, Ordering::Relaxed);
    }
}

/// One connection's share of a payload's size. Connections share one allocation, so each is charged a fraction.
fn share(text: &Arc<str>) -> usize {
    text.len() / Arc::strong_count(text)
}

/// A connection's positions in the timeline, where `acked <= sent <= head`.
#[derive(Clone, Copy)]
pub struct SessionMarks {
    /// The highest event known to exist.
    pub head: UserSeq,
    pub sent: UserSeq,
    pub acked: UserSeq,
    /// When `acked` last rose.
    pub acked_at: Instant,
    /// The device's cursor in SQL. It is above `acked` if the client asked to start lower.
    pub stored: UserSeq,
    /// Whether the session must end, because the device has connected again or has been removed.
    pub replaced: bool,
}

impl SessionMarks {
    /// The last `user_seq` that may be sent. The window starts no later than the stored cursor, because that is where
    /// the ledger's window starts.
    pub fn window_end(&self, window: i64) -> UserSeq {
        self.acked.min(self.stored).plus(window)
    }
}

struct MailboxState {
    marks: SessionMarks,
    /// Cached payloads of unsent events. They are all in the ledger already, so its window bounds their number.
    payloads: BTreeMap<UserSeq, (RenderedEvent, Instant)>,
    /// Channels that may have something new.
    dirty_channels: IndexSet<ConversationKey, RandomState>,
    /// Signals, each already rendered as a whole frame.
    signals: Vec<Arc<str>>,
    /// For each unacknowledged frame, its last event and the time at which it was sent.
    frames: VecDeque<(UserSeq, Instant)>,
    /// Tracing spans, each of which ends when its event is sent.
    spans: Vec<(UserSeq, tracing::Span)>,
}

impl Mailbox {
    pub fn new(user: UserKey, route: Route, after: UserSeq, stored: UserSeq) -> Self {
        let marks = SessionMarks {
            head: after,
            sent: after,
            acked: after,
            acked_at: Instant::now(),
            stored,
            replaced: false,
        };
        Self {
            user,
            route,
            state: Mutex::new(MailboxState {
                marks,
                payloads: BTreeMap::new(),
                dirty_channels: IndexSet::default(),
                signals: Vec::new(),
                frames: VecDeque::new(),
                spans: Vec::new(),
            }),
            changed: Notify::new(),
            is_queued_to_wake: AtomicBool::new(false),
            bytes_being_written: AtomicUsize::new(0),
        }
    }

    pub fn marks(&self) -> SessionMarks {
        self.state.lock().marks
    }

    /// Tells the session that the timeline has reached `head`, and wakes it to read the new events.
    pub fn deliver(&self, head: UserSeq) {
        if self.put(head, []) {
            self.changed.notify_one();
        }
    }

    /// Like [`Self::deliver`], but adds payloads that save the read, and does not wake the session. Returns whether the
    /// session has events to send.
    pub fn put(&self, head: UserSeq, payloads: impl IntoIterator<Item = (UserSeq, RenderedEvent)>) -> bool {
        let mut state = self.state.lock();
        let now = Instant::now();
        let sent = state.marks.sent;
        if head > sent {
            state.marks.head = state.marks.head.max(head);
            let unsent = payloads.into_iter().filter(|(user_seq, _)| *user_seq > sent);
            state.payloads.extend(unsent.map(|(user_seq, json)| (user_seq, (json, now))));
        }
        head > sent
    }

    /// Takes the fresh payloads that directly follow the last event sent, stopping at a gap or at `through`.
    pub fn take_payloads(&self, through: UserSeq) -> Vec<(UserSeq, RenderedEvent)> {
        let mut state = self.state.lock();
        let mut next = state.marks.sent.plus(1);
        let mut run = Vec::new();
        while let Some(first) = state.payloads.first_entry().filter(|first| *first.key() <= next.min(through))
        {
            let (user_seq, (json, at)) = first.remove_entry();
            if user_seq == next && at.elapsed() < PAYLOAD_GOOD_FOR {
                run.push((user_seq, json));
                next = next.plus(1);
            }
        }
        run
    }

    pub fn track_write<'a>(&self, events: impl Iterator<Item = &'a RenderedEvent>) -> WriteGuard<'_> {
        self.bytes_being_written.store(events.map(|event| share(&event.json)).sum(), Ordering::Relaxed);
        WriteGuard(&self.bytes_being_written)
    }

    /// Call this before the frame is sent, or the client's ack could arrive first and be rejected.
    pub fn mark_sent(&self, through: UserSeq) {
        let mut state = self.state.lock();
        if through > state.marks.sent {
            state.marks.sent = through;
            state.frames.push_back((through, Instant::now()));
            state.spans.retain(|(user_seq, _)| *user_seq > through);
        }
    }

    /// Continues a trace with a span that lasts until this event is sent.
    pub fn trace(&self, user_seq: UserSeq, parent: TraceParent) {
        let mut state = self.state.lock();
        if user_seq > state.marks.sent && state.spans.len() < SPANS_MAX {
            state.spans.push((user_seq, child_span!("socket", Some(parent))));
        }
    }

    /// Returns the number of sent events past the stored cursor, and when the oldest unacknowledged frame was sent.
    pub fn owed(&self) -> (i64, Option<Instant>) {
        let state = self.state.lock();
        ((state.marks.sent.0 - state.marks.stored.0).max(0), state.frames.front().map(|(_, at)| *at))
    }

    pub fn mark_stored(&self, cursor: UserSeq) {
        let mut state = self.state.lock();
        state.marks.stored = state.marks.stored.max(cursor);
        if state.marks.head > state.marks.sent {
            self.changed.notify_one();
        }
    }

    /// Notes that the channel may have new events, without waking the session.
    pub fn mark_dirty(&self, channel: ConversationKey) {
        self.state.lock().dirty_channels.insert(channel);
    }

    /// Takes the dirty channel that has waited longest.
    pub fn take_dirty_channel(&self) -> Option<ConversationKey> {
        self.state.lock().dirty_channels.shift_remove_index(0)
    }

    pub fn signal(&self, frame: &Arc<str>) {
        let signals = &mut self.state.lock().signals;
        if signals.len() < SIGNALS_MAX {
            signals.push(frame.clone());
            self.changed.notify_one();
        }
    }

    pub fn take_signals(&self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.state.lock().signals)
    }

    /// Distinguishes this connection from other connections of the same device.
    pub fn id(&self) -> ConnectionId {
        (self.route.device, self.route.connection)
    }

    /// For a connection that is not keeping up: drops the cached payloads that have grown stale, and returns the bytes
    /// that are still waiting for it.
    pub fn shed_backlog(&self) -> usize {
        let mut state = self.state.lock();
        state.payloads.retain(|_, (_, at)| at.elapsed() < PAYLOAD_GOOD_FOR);
        let waiting = state.payloads.values().map(|(event, _)| &event.json).chain(&state.signals);
        waiting.map(share).sum::<usize>() + self.bytes_being_written.load(Ordering::Relaxed)
    }

    /// Returns the marks from before the ack, or `None` if an earlier ack was at least as high.
    pub(in crate::push) fn mark_acked(&self, through: UserSeq) -> Result<Option<SessionMarks>> {
        let mut state = self.state.lock();
        let before = state.marks;
        if through > before.sent {
            return Err(Error::invalid(format!(
                "user_seq: {} is past {}, the last that was sent",
                through.0, before.sent.0
            )));
        }
        if through <= before.acked {
            return Ok(None);
        }
        state.marks.acked = through;
        state.marks.acked_at = Instant::now();
        while let Some((_, sent_at)) = state.frames.pop_front_if(|(last, _)| *last <= through) {
            metric::ACK_TIME.record((state.marks.acked_at - sent_at).as_secs_f64());
        }
        Ok(Some(before))
    }

    pub fn replace(&self) {
        self.state.lock().marks.replaced = true;
        self.changed.notify_one();
    }
}

/// The sessions on this replica.
#[derive(Default)]
pub struct Mailboxes(RwLock<HashMap<DeviceKey, Arc<Mailbox>>>);

impl Mailboxes {
    /// Registers a session. If the device has two connections, the one with the lower number is replaced, whichever was
    /// registered first.
    pub fn add(&self, mailbox: &Arc<Mailbox>) {
        let mut all = self.0.write();
        let current = all.entry(mailbox.route.device).or_insert_with(|| mailbox.clone());
        if current.route.connection > mailbox.route.connection {
            mailbox.replace();
        } else if !Arc::ptr_eq(current, mailbox) {
            std::mem::replace(current, mailbox.clone()).replace();
        }
    }

    pub fn holds(&self, mailbox: &Arc<Mailbox>) -> bool {
        self.get(mailbox.route.device).is_some_and(|current| Arc::ptr_eq(&current, mailbox))
    }

    pub fn remove(&self, mailbox: &Arc<Mailbox>) {
        let mut all = self.0.write();
        if all.get(&mailbox.route.device).is_some_and(|current| Arc::ptr_eq(current, mailbox)) {
            all.remove(&mailbox.route.device);
        }
    }

    pub fn get(&self, device: DeviceKey) -> Option<Arc<Mailbox>> {
        self.0.read().get(&device).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Mailbox>> {
        self.0.read().values().cloned().collect()
    }

    /// Returns the connected devices in key order, so that a batch of them reads neighbouring rows.
    pub fn devices(&self) -> Vec<DeviceKey> {
        let mut devices = Vec::from_iter(self.0.read().keys().copied());
        devices.sort_unstable();
        devices
    }

    pub fn read_gauges(&self) {
        let (counts, oldest): (Vec<_>, Vec<_>) = self.all().iter().map(|mailbox| mailbox.owed()).unzip();
        metric::CONNECTIONS.set(counts.len() as f64);
        metric::LEDGER_ENTRIES.set(counts.iter().sum::<i64>() as f64);
        metric::LEDGER_AGE
            .set(oldest.into_iter().flatten().min().map_or(0.0, |at| at.elapsed().as_secs_f64()));
    }

    pub fn len(&self) -> usize {
        self.0.read().len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ReplicaId;

    #[tokio::test(start_paused = true)]
    async fn copies_come_out_only_in_order_within_the_window_and_fresh() {
        let route =
            Route { device: DeviceKey(1), connection: ConnectionNumber(1), replica: ReplicaId::generate() };
        let mailbox = Mailbox::new(UserKey(1), route, UserSeq(1), UserSeq(1));
        let deliver = |user_seqs: &[i64]| {
            mailbox.put(
                UserSeq(9),
                user_seqs.iter().map(|&n| (UserSeq(n), RenderedEvent { json: "{}".into(), at: 0 })),
            );
        };
        let take = |through| {
            let run: Vec<_> = mailbox.take_payloads(UserSeq(through)).into_iter().map(|(n, _)| n.0).collect();
            run.iter().for_each(|&n| mailbox.mark_sent(UserSeq(n)));
            run
        };
        deliver(&[1, 3, 4, 6]);
        assert!(take(9).is_empty());
        deliver(&[2, 3]);
        assert_eq!(take(3), [2, 3]);
        assert_eq!(take(9), [4]);
        deliver(&[5]);
        tokio::time::advance(PAYLOAD_GOOD_FOR).await;
        assert!(take(9).is_empty());
    }
}
