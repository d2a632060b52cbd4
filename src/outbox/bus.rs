//! What carries a leased job from where it was written or claimed to a worker.

#[cfg(test)]
mod contract;
mod memory;
mod rabbit;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

pub use memory::MemoryBus;
pub use rabbit::{Publication, Queues, RabbitBus};

use super::{destination::Destination, job::Job, queue::ResultBatcher};
use crate::model::{Error, Result};

const FULL: Error = Error::Unavailable("the bus was full");

/// A bus may lose a job, repeat it or reorder it. The table is what is durable: a job whose result does not
/// come is claimed again when its lease ends. Each destination has its own lane.
#[async_trait]
pub trait Bus: Send + Sync {
    /// Sends a new job to any replica's worker. Never waits, and a job that is refused has not been sent.
    fn offer(&self, job: Job) -> Result<()>;

    /// Likewise, but to this replica's own worker. It is for a job that this replica claimed because it is
    /// well and has room, neither of which need be true of another.
    fn keep(&self, job: Job) -> Result<()>;

    /// Fails while the bus is away.
    fn check(&self) -> Result<()>;

    /// How many jobs are waiting for this replica's worker.
    fn waiting(&self, destination: Destination) -> usize;

    /// A new job before one that was kept, so that a backlog does not delay live events.
    /// May be dropped without losing a job.
    async fn receive(&self, destination: Destination) -> Job;

    /// A job that is already in this process.
    async fn try_receive(&self, destination: Destination) -> Option<Job>;

    /// Moves jobs until `stop`, and tells `results` what becomes of them on the way.
    async fn run(&self, results: &ResultBatcher, stop: &CancellationToken);
}
