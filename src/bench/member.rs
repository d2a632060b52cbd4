//! One simulated member: when it sends, and how it handles a refusal.

use std::{convert::Infallible, sync::Arc};

use anyhow::Result;
use tokio::time::{Duration, Instant, sleep_until};

use super::{
    checker::MessageTag,
    scoreboard::Scoreboard,
    wire::{Received, Seat, Wire},
};

/// A member that has fallen behind schedule reads again after this many sends.
const SENDS_PER_WRITE: usize = 64;
/// An idle runtime's timer fires up to this late. The delay is not counted, because it would be half of the latency
/// under light load.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// When the latency of something that was due at this time starts. If it is late, that is when it was due, which avoids
/// coordinated omission.
pub fn start_of(due: Instant) -> Instant {
    if due.elapsed() > TIMER_SLACK { due } else { Instant::now() }
}

pub struct BenchMember<W> {
    conversation: usize,
    place: usize,
    wire: W,
    board: Arc<Scoreboard>,
    begun: u64,
    to_send: Vec<MessageTag>,
}

pub enum Pace {
    Silent,
    /// Closed loop: the next message is sent when the last is complete, and a refused message is retried.
    OneInFlight,
    Fixed {
        next: Instant,
        every: Duration,
    },
}

impl<W: Wire> BenchMember<W> {
    pub fn new(&Seat { conversation, place, .. }: &Seat, wire: W, board: Arc<Scoreboard>) -> Self {
        Self { conversation, place, wire, board, begun: 0, to_send: Vec::new() }
    }

    /// Runs until it finds a fault.
    pub async fn run(mut self, mut pace: Pace) -> Result<Infallible> {
        let board = self.board.clone();
        let mut heard = Vec::new();
        let mut retry_at = None;
        match pace {
            Pace::OneInFlight => self.begin(Instant::now()),
            Pace::Silent if board.plan.offline_members() > 0 => {
                let refusals;
                (self.wire, refusals) = Box::pin(self.wire.reconnect_at(board.window.start)).await?;
                board.score().hellos_refused += refusals;
            }
            _ => {}
        }
        loop {
            self.wire.write(&self.to_send).await?;
            self.to_send.clear();
            let (alarm, waits) = match pace {
                Pace::Fixed { next, .. } => (Some(next).filter(|next| *next < board.window.end), false),
                Pace::OneInFlight => (retry_at, true),
                Pace::Silent => (None, false),
            };
            let ring = async {
                sleep_until(alarm?).await;
                Some(())
            };
            let completed = async { board.completion(self.conversation, self.place).notified().await };
            tokio::select! {
                biased;
                () = completed, if waits => self.begin(Instant::now()),
                read = self.wire.read(&mut heard) => read?,
                Some(()) = ring => if retry_at.take().is_some() {
                    self.to_send.push(MessageTag { place: self.place, number: self.begun });
                },
            }
            for heard in heard.drain(..) {
                retry_at = self.note(heard, &pace)?.or(retry_at);
            }
            if let Pace::Fixed { next, every } = &mut pace {
                while *next <= Instant::now()
                    && *next < board.window.end
                    && self.to_send.len() < SENDS_PER_WRITE
                {
                    self.begin(std::mem::replace(next, *next + *every));
                    if *next >= board.window.end {
                        board.score().offering -= 1;
                    }
                }
            }
        }
    }

    fn begin(&mut self, due: Instant) {
        if due < self.board.window.end {
            self.begun += 1;
            let stamp = MessageTag { place: self.place, number: self.begun };
            self.board.begin(self.conversation, stamp, start_of(due));
            self.to_send.push(stamp);
        }
    }

    /// Records what was received. Returns when to retry the last message, if it needs a retry.
    fn note(&self, heard: Received, pace: &Pace) -> Result<Option<Instant>> {
        let board = &self.board;
        match heard {
            Received::Message { stamp, seq } => board.arrived(self.conversation, stamp, seq)?,
            Received::Receipt { stamp, seq } => board.answered(self.conversation, stamp, seq)?,
            Received::Resent => board.score().resent += 1,
            Received::CaughtUp => board.caught_up(),
            Received::Refusal { number, retry_after, rate_limited } => {
                board.refused(rate_limited);
                match pace {
                    Pace::OneInFlight => return Ok(Some(Instant::now() + retry_after)),
                    _ => board.give_up(self.conversation, MessageTag { place: self.place, number }),
                }
            }
        }
        Ok(None)
    }
}
