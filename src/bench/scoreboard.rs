//! Tracks each message until every member has it, and collects the run's statistics.

use std::{collections::BTreeMap, ops::Range};

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use hdrhistogram::Histogram;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use tokio::{sync::Notify, time::Instant};

use super::{checker::MessageTag, workload::BenchPlan};

pub struct Scoreboard {
    pub plan: BenchPlan,
    /// The measurement period. Sending starts before it, for the warm-up, and stops at its end.
    pub window: Range<Instant>,
    /// How many receipts and deliveries complete a message.
    arrivals: usize,
    score: Mutex<Score>,
    /// One for each sender, notified when one of their messages is complete.
    completions: Vec<Notify>,
}

/// The statistics so far. Times are in microseconds.
pub struct Score {
    flights: HashMap<(usize, MessageTag), InFlightMessage>,
    given_up: HashSet<(usize, MessageTag)>,
    /// The latencies of the messages that started within the window, however late they completed.
    pub latencies: Histogram<u64>,
    /// For the same messages, the time until the sender had the receipt.
    pub receipts: Histogram<u64>,
    /// For each member who was offline, the time from the start of the window until they caught up.
    pub catch_ups: Histogram<u64>,
    pub completed_by_second: Vec<u64>,
    /// The members that the messages in `completed_by_second` reached.
    pub deliveries: u64,
    pub requests: BTreeMap<Request, RequestScore>,
    /// The fixed-rate senders that still have messages to send, including overdue ones, and the unanswered requests.
    pub offering: usize,
    pub completed: u64,
    pub resent: u64,
    pub refused: u64,
    pub hellos_refused: u64,
    pub rate_limited: bool,
}

/// What the `mix` workload times besides its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    ReadMark,
    Reaction,
    List,
    History,
    /// A message to the group of 1,000, until every member has it.
    Crowd,
}

pub struct RequestScore {
    /// The latencies of the requests that started within the window.
    pub latencies: Histogram<u64>,
    pub refused: u64,
}

impl Score {
    fn of_request(&mut self, request: Request) -> &mut RequestScore {
        self.requests.entry(request).or_insert_with(|| RequestScore { latencies: histogram(), refused: 0 })
    }
}

fn histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three digits is a valid precision")
}

struct InFlightMessage {
    started: Instant,
    members: usize,
    is_crowd: bool,
    awaited: usize,
    seq: Option<u64>,
}

fn record(times: &mut Histogram<u64>, since: Instant) {
    times.record(since.elapsed().as_micros() as u64).expect("the histogram grows as needed");
}

impl Scoreboard {
    pub fn new(plan: BenchPlan, arrivals: usize, window: Range<Instant>) -> Self {
        let [latencies, receipts, catch_ups] = [(); 3].map(|()| histogram());
        let score = Score {
            flights: HashMap::default(),
            given_up: HashSet::default(),
            latencies,
            receipts,
            catch_ups,
            completed_by_second: vec![0; plan.duration.as_secs() as usize],
            deliveries: 0,
            requests: BTreeMap::new(),
            offering: 0,
            completed: 0,
            resent: 0,
            refused: 0,
            hellos_refused: 0,
            rate_limited: false,
        };
        let completions = (0..plan.all_senders()).map(|_| Notify::new()).collect();
        Self { plan, window, arrivals, score: Mutex::new(score), completions }
    }

    pub fn score(&self) -> MutexGuard<'_, Score> {
        self.score.lock()
    }

    pub fn begin(&self, conversation: usize, stamp: MessageTag, started: Instant) {
        let members = self.plan.members;
        let flight = InFlightMessage { started, members, is_crowd: false, awaited: self.arrivals, seq: None };
        self.score().flights.insert((conversation, stamp), flight);
    }

    /// Like [`Self::begin`], for a workload whose conversations differ in size.
    pub fn begin_among(
        &self,
        conversation: usize,
        stamp: MessageTag,
        started: Instant,
        members: usize,
        is_crowd: bool,
    ) {
        let flight = InFlightMessage { started, members, is_crowd, awaited: members + 1, seq: None };
        self.score().flights.insert((conversation, stamp), flight);
    }

    pub fn begin_request(&self) {
        self.score().offering += 1;
    }

    pub fn request_answered(&self, request: Request, started: Instant) {
        let mut score = self.score();
        score.offering -= 1;
        if self.window.contains(&started) {
            record(&mut score.of_request(request).latencies, started);
        }
    }

    pub fn request_refused(&self, request: Request, rate_limited: bool) {
        let mut score = self.score();
        score.offering -= 1;
        score.of_request(request).refused += 1;
        score.rate_limited |= rate_limited;
    }

    pub fn answered(&self, conversation: usize, stamp: MessageTag, seq: u64) -> Result<()> {
        {
            let mut score = self.score();
            let started = score
                .flights
                .get(&(conversation, stamp))
                .filter(|flight| !flight.is_crowd)
                .map(|flight| flight.started);
            if let Some(started) = started.filter(|started| self.window.contains(started)) {
                record(&mut score.receipts, started);
            }
        }
        self.arrived(conversation, stamp, Some(seq))
    }

    /// Counts the receipt, or one member's event.
    pub fn arrived(&self, conversation: usize, stamp: MessageTag, seq: Option<u64>) -> Result<()> {
        let mut score = self.score();
        let key = (conversation, stamp);
        let Some(flight) = score.flights.get_mut(&key) else {
            ensure!(score.given_up.contains(&key), "REPEATED: a message that is not in flight");
            return Ok(());
        };
        ensure!(flight.seq.is_none() || flight.seq == seq, "REPEATED: one message has two seqs");
        (flight.seq, flight.awaited) = (seq, flight.awaited - 1);
        let &mut InFlightMessage { started, members, is_crowd, awaited: 0, .. } = flight else {
            return Ok(());
        };
        let now = Instant::now();
        score.flights.remove(&key);
        score.completed += 1;
        if self.window.contains(&now) && !is_crowd {
            score.completed_by_second[(now - self.window.start).as_secs() as usize] += 1;
            score.deliveries += members as u64;
        }
        if self.window.contains(&started) {
            let times =
                if is_crowd { &mut score.of_request(Request::Crowd).latencies } else { &mut score.latencies };
            record(times, started);
        }
        if self.plan.rate.is_none() {
            self.completion(conversation, stamp.place).notify_one();
        }
        Ok(())
    }

    pub fn completion(&self, conversation: usize, place: usize) -> &Notify {
        &self.completions[conversation * self.plan.senders + place]
    }

    pub fn refused(&self, rate_limited: bool) {
        let mut score = self.score();
        score.refused += 1;
        score.rate_limited |= rate_limited;
    }

    /// Stops waiting for a refused message. It may still arrive, if the outcome of the send was unknown.
    pub fn give_up(&self, conversation: usize, stamp: MessageTag) {
        let mut score = self.score();
        score.flights.remove(&(conversation, stamp));
        score.given_up.insert((conversation, stamp));
    }

    pub fn caught_up(&self) {
        record(&mut self.score().catch_ups, self.window.start);
    }

    /// Returns a lower bound on the messages in flight or still to be sent, and the number of members yet to catch up.
    pub fn outstanding(&self) -> (usize, usize) {
        let score = self.score();
        (score.flights.len() + score.offering, self.plan.offline_members() - score.catch_ups.len() as usize)
    }

    pub fn completed_in(&self, second: u64) -> u64 {
        self.score().completed_by_second[second as usize]
    }
}
