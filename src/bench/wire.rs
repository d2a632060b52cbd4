//! The traits that a protocol adapter implements, so that one driver can measure both Tidings and an XMPP server.

use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use tokio::time::Instant;

use super::{checker::MessageTag, workload::BenchPlan};

/// One member of one conversation.
pub struct Seat {
    pub conversation: usize,
    pub place: usize,
    /// The user's token, or their XMPP username.
    pub login: String,
    /// The conversation id or XMPP address that their messages go to.
    pub address: String,
}

pub enum Received {
    /// A message that arrived for the first time, and in its sender's order.
    Message {
        stamp: MessageTag,
        seq: Option<u64>,
    },
    Resent,
    Receipt {
        stamp: MessageTag,
        seq: u64,
    },
    /// A send failed with a retryable error. The message may still have been stored.
    Refusal {
        number: u64,
        retry_after: Duration,
        rate_limited: bool,
    },
    /// After [`Wire::reconnect_at`], everything that was missed has arrived.
    CaughtUp,
}

pub trait Server {
    type Wire: Wire;

    /// How many receipts and deliveries complete a message.
    fn arrivals(plan: &BenchPlan) -> usize;

    /// Creates the users and conversations. The seats are ordered by conversation, and then by place.
    async fn seat(&self, plan: &BenchPlan, bar: &ProgressBar) -> Result<Vec<Seat>>;

    async fn connect(&self, seat: &Seat, device: &'static str) -> Result<Self::Wire>;

    async fn resident_bytes(&self) -> Result<u64>;
}

/// One connection.
pub trait Wire: Sized + Send + 'static {
    /// Waits until input arrives or an ack is due, and appends everything received to `heard`. This is cancel safe.
    fn read(&mut self, heard: &mut Vec<Received>) -> impl Future<Output = Result<()>> + Send;

    /// Writes these messages, and acknowledges what has been read.
    fn write(&mut self, stamps: &[MessageTag]) -> impl Future<Output = Result<()>> + Send;

    /// Disconnects, and reconnects at `until`. Also returns how many times the server told it to retry later.
    fn reconnect_at(self, until: Instant) -> impl Future<Output = Result<(Self, u64)>> + Send;
}
