//! One connection's deliveries: in `user_seq` order with no gap, within the window, again when overdue.
//!
//! It knows no socket. It puts finished `events` frames on a channel, and a slow reader only blocks that.

use std::{collections::VecDeque, pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Link, Push,
    following::{Following, Turn},
    frames::frame,
    funnel::Funnel,
    ledger::Recording,
    mailbox::{Mailbox, Marks, Rendered},
};
use crate::{
    journal::Position,
    model::{Error, Event, Limit, Result, UserSeq},
    platform::{coarsely_after, fault_point},
    telemetry::metric,
};

const OUTAGE_PAUSE: Duration = Duration::from_millis(500);

/// Why a session ended by itself.
#[derive(Debug)]
pub enum Ending {
    /// The same device connected again, or was removed to make room.
    Replaced,
    AckOverdue,
    /// The client should reconnect.
    Failed(Error),
}

pub struct Session {
    push: Arc<Push>,
    mailbox: Arc<Mailbox>,
    /// What is unacknowledged, oldest first.
    flights: VecDeque<Flight>,
    following: Following,
    pub(super) funnel: Funnel,
}

/// Events that were first sent at about the same time, and fall due together.
struct Flight {
    after: UserSeq,
    through: UserSeq,
    first_sent: Instant,
    last_sent: Instant,
}

impl Session {
    pub(super) fn new(push: Arc<Push>, mailbox: Arc<Mailbox>) -> Self {
        Self {
            following: Following::new(push.clone(), mailbox.clone()),
            push,
            mailbox,
            flights: VecDeque::new(),
            funnel: Funnel::default(),
        }
    }

    /// Call once the route is published.
    pub(super) async fn begin_following(&mut self) -> Result<Position> {
        self.following.begin().await
    }

    pub fn link(&self) -> Link {
        Link { push: self.push.clone(), mailbox: self.mailbox.clone() }
    }

    /// May be dropped at any point, after which the session is only good for closing.
    pub async fn run(&mut self, frames: &mpsc::Sender<String>) -> Ending {
        let all = self.push.settings.clone();
        let settings = &all.push;
        let heartbeat = Duration::from_secs(settings.heartbeat_seconds.get() as u64);
        let mut next_beat = coarsely_after(heartbeat);
        let mut alarm = pin!(sleep_until(next_beat));
        loop {
            for signal in self.mailbox.take_signals() {
                let _ = frames.send(signal.to_string()).await;
            }
            let (marks, now) = (self.mailbox.marks(), Instant::now());
            if marks.replaced {
                return Ending::Replaced;
            }
            while self.flights.pop_front_if(|flight| flight.through <= marks.acked).is_some() {}
            let owed_since = self.flights.front().map(|flight| flight.first_sent.max(marks.acked_at));
            let give_up = owed_since.map(|since| since + settings.ack_seconds.get());
            let resend =
                self.flights.iter().map(|flight| flight.last_sent + settings.resend_seconds.get()).min();
            let through = marks.head.min(marks.window_end(all.limits.unacked_events.signed()));
            if through < marks.head && marks.sent >= through {
                self.funnel.untimed_through = marks.head;
            }

            // Reads are boxed, so that an idle connection does not hold the room that they need.
            let step = if give_up.is_some_and(|at| at <= now) {
                metric::DELIVERIES_FAILED
                    .add_to(["ack_overdue"], marks.sent.0 - marks.acked.max(self.funnel.repeats_through).0);
                return Ending::AckOverdue;
            } else if resend.is_some_and(|at| at <= now) {
                Box::pin(self.resend(frames)).await
            } else if next_beat <= now {
                next_beat = coarsely_after(heartbeat);
                Box::pin(self.reconcile(marks)).await
            } else if marks.sent < through {
                self.send_new(marks, through, frames).await
            } else if let Some(channel) = self.mailbox.take_stirred() {
                self.following.send_more(channel, frames).await
            } else {
                let wake = [give_up, resend].into_iter().flatten().fold(next_beat, Instant::min);
                // An alarm that is early costs one turn of this loop, which is less than setting it for each frame.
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
                    return Ending::Failed(error);
                }
            }
        }
    }

    pub async fn close(self) {
        self.push.mailboxes.remove(&self.mailbox);
        self.push.watches.forget(&self.mailbox);
        // At once, since it may say hello to another replica next. This also stores when it was last seen.
        self.push.cursors.note(self.mailbox.route.device, self.mailbox.marks().stored, true);
        self.push.withdraw(self.mailbox.user, self.mailbox.route.clone()).await;
        self.push.presence_changed(self.mailbox.user).await;
    }

    async fn send_new(
        &mut self,
        marks: Marks,
        through: UserSeq,
        frames: &mpsc::Sender<String>,
    ) -> Result<()> {
        let mut events = self.mailbox.take_copies(through);
        // Joining or leaving a channel never comes as a copy, so only what is read here can be a turn.
        let mut turn = None;
        if events.is_empty() {
            let mut read = Box::pin(self.read(marks.sent, through)).await?;
            turn = self.following.first_turn(&mut read);
            events = rendered(&read);
        }
        if let Some(Turn::Leave(channel, seq)) = turn {
            Box::pin(self.following.leave(channel, seq, frames)).await?;
        }
        let last = self.write(&events, frames).await;
        if let Some(Turn::Join(channel, seq)) = turn {
            self.following.join(channel, seq);
        }
        self.funnel.count_sent(&events);
        let now = Instant::now();
        // Joining recent flights keeps a resend to one read for many events, and at most a tenth late.
        let recent = self.push.settings.push.resend_seconds.get() / 10;
        match self.flights.back_mut().filter(|flight| now - flight.first_sent < recent) {
            Some(flight) => (flight.through, flight.last_sent) = (last, now),
            None => self.flights.push_back(Flight {
                after: marks.sent,
                through: last,
                first_sent: now,
                last_sent: now,
            }),
        }
        Ok(())
    }

    /// Sends what is unacknowledged of the flight that has waited longest, read afresh.
    async fn resend(&mut self, frames: &mpsc::Sender<String>) -> Result<()> {
        let oldest = self.flights.iter().enumerate().min_by_key(|(_, flight)| flight.last_sent);
        let Some((index, &Flight { mut after, through, .. })) = oldest else { return Ok(()) };
        while after.max(self.mailbox.marks().acked) < through {
            let events = rendered(&self.read(after.max(self.mailbox.marks().acked), through).await?);
            after = after.max(self.write(&events, frames).await);
            metric::RESENT.add(events.len());
        }
        self.flights[index].last_sent = Instant::now();
        Ok(())
    }

    /// An overdue entry that was never sent is a hand-over that got lost.
    async fn reconcile(&self, marks: Marks) -> Result<()> {
        let overdue = self.push.ledger.reconcile(self.mailbox.route.device, marks.stored).await;
        if overdue.is_ok_and(|last| last > Some(marks.head)) {
            // The ledger only prompts the look. What exists is for SQL to say.
            self.mailbox.deliver(self.push.journal.head(self.mailbox.user).await?);
        }
        Ok(())
    }

    /// Reads one page of the timeline and records it in the ledger.
    async fn read(&self, after: UserSeq, through: UserSeq) -> Result<Vec<(UserSeq, Event)>> {
        let events = self
            .push
            .catch_ups
            .run(self.mailbox.user, self.push.journal.timeline(self.mailbox.user, after, through, Limit::MAX))
            .await?;
        metric::TIMELINE_READS.add(1);

        let entries = events.iter().map(|(user_seq, event)| (*user_seq, event.id)).collect();
        let recording =
            Recording { device: self.mailbox.route.device, cursor: self.mailbox.marks().stored, entries };
        fault_point!("session.before_record");
        // With the ledger away, chat goes on: the timeline and the cursor still stand for these events.
        if self.push.ledger.record(&[recording]).await.is_err() {
            let repeats_through = self.mailbox.marks().sent.max(self.funnel.repeats_through);
            metric::UNRECORDED.add(events.iter().filter(|(user_seq, _)| *user_seq > repeats_through).count());
        }
        fault_point!("session.after_record");
        Ok(events)
    }

    /// Returns the last `user_seq`.
    async fn write(&self, mut events: &[(UserSeq, Rendered)], frames: &mpsc::Sender<String>) -> UserSeq {
        let mut last = UserSeq(0);
        let _in_hand = self.mailbox.note_in_hand(events.iter().map(|(_, event)| event));
        while !events.is_empty() {
            let (frame, count) = frame(events, |(user_seq, event)| (Some(*user_seq), &event.json));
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

fn rendered(events: &[(UserSeq, Event)]) -> Vec<(UserSeq, Rendered)> {
    events.iter().map(|(user_seq, event)| (*user_seq, event.into())).collect()
}
