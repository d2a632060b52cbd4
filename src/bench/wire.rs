//! What a run needs of a protocol, so that two kinds of server meet the same driver.

use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use tokio::time::Instant;

use super::{checker::Stamp, workload::BenchPlan};

/// One member of one conversation.
pub struct Seat {
    pub conversation: usize,
    pub place: usize,
    /// What the user signs in with.
    pub login: String,
    /// Where their messages go.
    pub address: String,
}

pub enum Heard {
    /// For the first time, and in its sender's order.
    Message {
        stamp: Stamp,
        seq: Option<u64>,
    },
    Resent,
    Receipt {
        stamp: Stamp,
        seq: u64,
    },
    /// For now. It may have been stored all the same.
    Refusal {
        number: u64,
        retry_after: Duration,
        rate_limited: bool,
    },
    /// After [`Wire::stay_away`], everything that was missed has arrived.
    CaughtUp,
}

pub trait Server {
    type Wire: Wire;

    /// How many receipts and deliveries complete a message.
    fn arrivals(plan: &BenchPlan) -> usize;

    /// Makes the users and conversations. The seats are in the order of conversation and place.
    async fn seat(&self, plan: &BenchPlan, bar: &ProgressBar) -> Result<Vec<Seat>>;

    async fn connect(&self, seat: &Seat, device: &'static str) -> Result<Self::Wire>;

    async fn resident_bytes(&self) -> Result<u64>;
}

/// One connection.
pub trait Wire: Sized + Send + 'static {
    /// Waits for input or an ack's time, and adds all that has come. It may be dropped while it waits.
    fn read(&mut self, heard: &mut Vec<Heard>) -> impl Future<Output = Result<()>> + Send;

    /// Writes these messages, and acknowledges what has been read.
    fn write(&mut self, stamps: &[Stamp]) -> impl Future<Output = Result<()>> + Send;

    /// Hangs up, and connects again at `until`. Also returns how often it was told to try later.
    fn stay_away(self, until: Instant) -> impl Future<Output = Result<(Self, u64)>> + Send;
}
