//! Follows each message until everyone has it, and keeps the figures.

use std::{collections::HashMap, ops::Range};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{Shape, checker::Stamp};

pub struct Scoreboard {
    pub shape: Shape,
    /// What is measured. Sending starts before it and stops at its end.
    pub window: Range<Instant>,
    score: Mutex<Score>,
    /// For each sender: one of their messages is complete.
    completions: Vec<Notify>,
}

struct Score {
    flights: HashMap<(usize, Stamp), Flight>,
    /// In microseconds, of the messages that started within the window, however late they completed.
    latencies: Histogram<u64>,
    /// Likewise, but only until the sender has the receipt.
    receipts: Histogram<u64>,
    completed_in_window: u64,
    completed: u64,
    resent: u64,
    retried: u64,
    rate_limited: bool,
}

struct Flight {
    started: Instant,
    /// The receipt, and an event for each member.
    awaited: usize,
    seq: Option<u64>,
}

impl Scoreboard {
    pub fn new(shape: Shape, window: Range<Instant>) -> Self {
        let latencies = Histogram::new(3).expect("three digits is a valid precision");
        let score = Score {
            flights: HashMap::new(),
            receipts: latencies.clone(),
            latencies,
            completed_in_window: 0,
            completed: 0,
            resent: 0,
            retried: 0,
            rate_limited: false,
        };
        let completions = (0..shape.conversations * shape.senders).map(|_| Notify::new()).collect();
        Self { shape, window, score: Mutex::new(score), completions }
    }

    /// At a fixed rate `started` is when the message was due, so a driver that falls behind hides nothing.
    pub fn begin(&self, conversation: usize, stamp: Stamp, started: Instant) {
        let flight = Flight { started, awaited: self.shape.members + 1, seq: None };
        self.score.lock().flights.insert((conversation, stamp), flight);
    }

    pub fn answered(&self, conversation: usize, stamp: Stamp, seq: u64) -> Result<()> {
        {
            let mut score = self.score.lock();
            let started = score.flights.get(&(conversation, stamp)).map(|flight| flight.started);
            if let Some(started) = started.filter(|started| self.window.contains(started)) {
                score.receipts.record(started.elapsed().as_micros() as u64)?;
            }
        }
        self.arrived(conversation, stamp, seq)
    }

    /// Counts the receipt, or one member's event.
    pub fn arrived(&self, conversation: usize, stamp: Stamp, seq: u64) -> Result<()> {
        let mut score = self.score.lock();
        let flight = score
            .flights
            .get_mut(&(conversation, stamp))
            .context("REPEATED: a message that is not in flight")?;
        ensure!(*flight.seq.get_or_insert(seq) == seq, "REPEATED: one message has two seqs");
        flight.awaited -= 1;
        if flight.awaited == 0 {
            let (started, now) = (flight.started, Instant::now());
            score.flights.remove(&(conversation, stamp));
            score.completed += 1;
            score.completed_in_window += u64::from(self.window.contains(&now));
            if self.window.contains(&started) {
                score.latencies.record((now - started).as_micros() as u64)?;
            }
            self.completion(conversation, stamp.place).notify_one();
        }
        Ok(())
    }

    pub fn completion(&self, conversation: usize, place: usize) -> &Notify {
        &self.completions[conversation * self.shape.senders + place]
    }

    pub fn resent(&self) {
        self.score.lock().resent += 1;
    }

    pub fn retried(&self, rate_limited: bool) {
        let mut score = self.score.lock();
        score.retried += 1;
        score.rate_limited |= rate_limited;
    }

    pub fn in_flight(&self) -> usize {
        self.score.lock().flights.len()
    }

    pub fn so_far(&self) -> String {
        format!(
            "{:.0} messages/s",
            self.score.lock().completed_in_window as f64 / self.window.start.elapsed().as_secs_f64()
        )
    }

    pub fn report(&self) -> Result<String> {
        let score = self.score.lock();
        let Score { latencies, receipts, completed, resent, retried, .. } = &*score;
        ensure!(!latencies.is_empty(), "no message completed while measuring");
        let rate = score.completed_in_window as f64 / (self.window.end - self.window.start).as_secs_f64();
        let [latency, receipt] = [latencies, receipts].map(|micros| {
            let [p50, p99] = [0.5, 0.99].map(|quantile| micros.value_at_quantile(quantile) as f64 / 1000.0);
            format!("p50 {p50:.1} ms, p99 {p99:.1} ms")
        });
        let hint = "\nnote      the server's rate limits held this run back; start it with TIDINGS_LIMITS__RATE=false";
        Ok(format!(
            "rate      {rate:.0} messages/s, {deliveries:.0} deliveries/s\n\
             latency   {latency}\n\
             receipt   {receipt}\n\
             checked   {completed} messages: none lost, repeated or out of order\n\
             retries   {retried} sends repeated, {resent} events resent{hint}",
            deliveries = rate * self.shape.members as f64,
            hint = if score.rate_limited { hint } else { "" },
        ))
    }
}
