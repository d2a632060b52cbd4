//! The delivery loop of one connection. It sends events in `user_seq` order, without gaps and within the window, and
//! resends those whose ack is overdue.
//!
//! A session knows nothing about sockets. It puts finished `events` frames on an mpsc channel, so a slow client blocks
//! only its own session.
//!
//! The window starts at the stored cursor and not at the last ack. A ledger holds one window past that cursor, so this
//! keeps every sent event in the ledger. To avoid stalling a fast client, its acks are stored early.

use std::{collections::VecDeque, pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use super::{
    context::SessionContext,
    following::{ChannelChange, Following},
    frames::events_frame,
    funnel::DeliveryMetrics,
    handle::SessionHandle,
};
use crate::{
    journal::{StreamPositions, last_user_seq, timeline_page},
    model::{Error, Event, Limit, Result, UserSeq},
    platform::{coarsely_after, fault_point},
    push::{
        ledger::Recording,
        mailbox::{Mailbox, RenderedEvent, SessionMarks},
    },
    telemetry::metric,
};

const OUTAGE_PAUSE: Duration = Duration::from_millis(500);

/// Why a session ended by itself.
#[derive(Debug)]
pub enum SessionEnd {
    /// The same device connected again, or was removed to make room.
    Replaced,
    AckOverdue,
    /// The client should reconnect.
    Failed(Error),
}

pub struct Session {
    context: Arc<SessionContext>,
    mailbox: Arc<Mailbox>,
    /// The ranges that have been sent and not acknowledged, oldest first.
    unacked: VecDeque<SentRange>,
    following: Following,
    pub(super) funnel: DeliveryMetrics,
}

/// Events that were first sent at about the same time, and are resent together.
struct SentRange {
    after: UserSeq,
    through: UserSeq,
    first_sent: Instant,
    last_sent: Instant,
}

impl Session {
    pub(super) fn new(context: Arc<SessionContext>, mailbox: Arc<Mailbox>) -> Self {
        Self {
            following: Following::new(context.clone(), mailbox.clone()),
            context,
            mailbox,
            unacked: VecDeque::new(),
            funnel: DeliveryMetrics::default(),
        }
    }

    /// Starts following the user's channels, and returns the current positions. Call this after publishing the route.
    pub(super) async fn begin_following(&mut self) -> Result<StreamPositions> {
        self.following.begin().await
    }

    pub fn handle(&self) -> SessionHandle {
        SessionHandle { context: self.context.clone(), mailbox: self.mailbox.clone(), is_active: true }
    }

    /// Runs the session. The future may be dropped at any point, but the session can then only be closed.
    pub async fn run(&mut self, frames: &mpsc::Sender<String>) -> SessionEnd {
        let all = self.context.settings.clone();
        let settings = &all.push;
        let heartbeat = Duration::from_secs(settings.heartbeat_seconds.get() as u64);
        let mut next_beat = coarsely_after(heartbeat);
        let mut alarm = pin!(sleep_until(next_beat));
        loop {
            for signal in self.mailbox.take_signals() {
                let _ = frames.send(signal.to_string()).await;
            }
            let marks = self.mailbox.marks();
            let now = Instant::now();
            if marks.replaced {
                return SessionEnd::Replaced;
            }
            while self.unacked.pop_front_if(|range| range.through <= marks.acked).is_some() {}
            let owed_since = self.unacked.front().map(|range| range.first_sent.max(marks.acked_at));
            let give_up = owed_since.map(|since| since + settings.ack_seconds.get());
            let resend =
                self.unacked.iter().map(|range| range.last_sent + settings.resend_seconds.get()).min();
            let through = marks.head.min(marks.window_end(all.limits.unacked_events.signed()));
            self.funnel.watch_window(&marks, all.limits.unacked_events.signed());

            // The futures that read are boxed, so that an idle connection does not hold the memory that they need.
            let step = if give_up.is_some_and(|at| at <= now) {
                metric::DELIVERIES_FAILED
                    .add_to(["ack_overdue"], marks.sent.0 - marks.acked.max(self.funnel.repeats_through).0);
                return SessionEnd::AckOverdue;
            } else if resend.is_some_and(|at| at <= now) {
                Box::pin(self.resend(frames)).await
            } else if next_beat <= now {
                next_beat = coarsely_after(heartbeat);
                Box::pin(self.reconcile(marks)).await
            } else if marks.sent < through {
                self.send_new(marks, through, frames).await
            } else if let Some(channel) = self.mailbox.take_dirty_channel() {
                self.following.send_more(channel, frames).await
            } else {
                let wake = [give_up, resend].into_iter().flatten().fold(next_beat, Instant::min);
                // The timer is never postponed while it is pending. Firing early costs one iteration of this loop,
                // which is cheaper than resetting it for each frame.
                if wake < alarm.deadline() || alarm.deadline() <= now {
                    alarm.as_mut().reset(wake);
                }
                tokio::select! { biased; () = self.mailbox.changed.notified() => {}, () = &mut alarm => {} }
                Ok(())
            };
            match step {
                Ok(()) => {}
                Err(error) if error.is_outage() || matches!(error, Error::RateLimited { .. }) => {
                    Box::pin(sleep(OUTAGE_PAUSE.mul_f64(rand::random_range(0.5..1.5)))).await
                }
                Err(error) => {
                    metric::DELIVERIES_FAILED.add_to(["unreadable"], 1);
                    return SessionEnd::Failed(error);
                }
            }
        }
    }

    pub async fn close(self) {
        self.context.mailboxes.remove(&self.mailbox);
        // Store the cursor at once, because the device may connect to another replica next. This also updates its
        // `last_seen_at`.
        self.context.cursors.note(self.mailbox.route.device, self.mailbox.marks().stored, false, true);
        self.context.route_keeper.withdraw(self.mailbox.user, self.mailbox.route.clone()).await;
        self.context.relay.tell_presence(self.mailbox.user).await;
    }

    async fn send_new(
        &mut self,
        marks: SessionMarks,
        through: UserSeq,
        frames: &mpsc::Sender<String>,
    ) -> Result<()> {
        let mut events = self.mailbox.take_payloads(through);
        // A channel join or leave never arrives as a cached payload, so only events read from SQL can contain one.
        let mut change = None;
        if events.is_empty() {
            let mut read = Box::pin(self.read(marks.sent, through)).await?;
            change = self.following.first_channel_change(&mut read);
            events = rendered(&read);
        }
        if let Some(ChannelChange::Leave(channel, seq)) = change {
            Box::pin(self.following.leave(channel, seq, frames)).await?;
        }
        let last = self.write(&events, frames).await;
        if let Some(ChannelChange::Join(channel, seq)) = change {
            self.following.join(channel, seq);
        }
        self.funnel.count_sent(&events);
        let now = Instant::now();
        // Merging into a recent range lets one read serve the resend of many events. It delays a resend by at most a
        // tenth of the resend interval.
        let recent = self.context.settings.push.resend_seconds.get() / 10;
        match self.unacked.back_mut().filter(|range| now - range.first_sent < recent) {
            Some(range) => (range.through, range.last_sent) = (last, now),
            None => self.unacked.push_back(SentRange {
                after: marks.sent,
                through: last,
                first_sent: now,
                last_sent: now,
            }),
        }
        Ok(())
    }

    /// Resends the unacknowledged events of the range that has waited longest, reading them again from SQL.
    async fn resend(&mut self, frames: &mpsc::Sender<String>) -> Result<()> {
        let oldest = self.unacked.iter().enumerate().min_by_key(|(_, range)| range.last_sent);
        let Some((index, &SentRange { mut after, through, .. })) = oldest else { return Ok(()) };
        while after.max(self.mailbox.marks().acked) < through {
            let events = rendered(&self.read(after.max(self.mailbox.marks().acked), through).await?);
            after = after.max(self.write(&events, frames).await);
            metric::RESENT.add(events.len());
        }
        self.unacked[index].last_sent = Instant::now();
        Ok(())
    }

    /// Checks the ledger for an overdue entry that this session was never told about, which means that a hand-over from
    /// the router was lost.
    async fn reconcile(&self, marks: SessionMarks) -> Result<()> {
        let overdue = self.context.ledger.reconcile(self.mailbox.route.device, marks.stored).await;
        if overdue.is_ok_and(|last| last > Some(marks.head)) {
            // The ledger is only a hint. The real head comes from SQL.
            self.mailbox.deliver(last_user_seq(&self.context.database, self.mailbox.user).await?);
        }
        Ok(())
    }

    /// Reads one page of the timeline and records it in the ledger.
    async fn read(&self, after: UserSeq, through: UserSeq) -> Result<Vec<(UserSeq, Event)>> {
        let events = self
            .context
            .catch_ups
            .run(
                self.mailbox.user,
                timeline_page(
                    &self.context.database,
                    &self.context.signer,
                    self.mailbox.user,
                    after,
                    through,
                    Limit::MAX,
                ),
            )
            .await?;
        metric::TIMELINE_READS.add(1);

        let entries = events.iter().map(|(user_seq, event)| (*user_seq, event.id)).collect();
        let recording =
            Recording { device: self.mailbox.route.device, cursor: self.mailbox.marks().stored, entries };
        fault_point!("session.before_record");
        // If the ledger is unavailable, send anyway: the timeline and the cursor are enough to redeliver these events.
        if self.context.ledger.record(&[recording]).await.is_err() {
            let repeats_through = self.mailbox.marks().sent.max(self.funnel.repeats_through);
            metric::UNRECORDED.add(events.iter().filter(|(user_seq, _)| *user_seq > repeats_through).count());
        }
        fault_point!("session.after_record");
        Ok(events)
    }

    /// Sends the events in one or more frames, and returns the last `user_seq`.
    async fn write(&self, mut events: &[(UserSeq, RenderedEvent)], frames: &mpsc::Sender<String>) -> UserSeq {
        let mut last = UserSeq(0);
        let _in_hand = self.mailbox.track_write(events.iter().map(|(_, event)| event));
        while !events.is_empty() {
            let (frame, count) = events_frame(events, |(user_seq, event)| (Some(*user_seq), &event.json));
            (last, events) = (events[count - 1].0, &events[count..]);
            // If the socket has gone, its task is about to drop this future.
            if let Ok(slot) = frames.reserve().await {
                self.mailbox.mark_sent(last);
                slot.send(frame);
            }
        }
        last
    }
}

fn rendered(events: &[(UserSeq, Event)]) -> Vec<(UserSeq, RenderedEvent)> {
    events.iter().map(|(user_seq, event)| (*user_seq, event.into())).collect()
}
