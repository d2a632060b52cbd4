//! The bus, which carries a leased job from the replica that wrote or claimed it to a worker. Start at [`Bus`].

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

/// A bus may lose, repeat or reorder jobs. Only the table is durable: a job without a result is claimed again when its
/// lease expires. Each destination has its own queue on the bus.
#[async_trait]
pub trait Bus: Send + Sync {
    /// Sends a new job to any replica's worker, without waiting. On an error, the job has not been sent.
    fn offer(&self, job: Job) -> Result<()>;

    /// Like [`Bus::offer`], but sends a claimed job to this replica's own worker. This replica claimed the job because
    /// it is healthy and has room, which may not be true of another.
    fn keep(&self, job: Job) -> Result<()>;

    /// Fails while the bus is unavailable.
    fn check(&self) -> Result<()>;

    /// How many jobs are waiting for this replica's worker.
    fn waiting(&self, destination: Destination) -> usize;

    /// Waits for a job. New jobs come before claimed ones, so that a backlog does not delay live events. The future can
    /// be cancelled without losing a job.
    async fn receive(&self, destination: Destination) -> Job;

    /// Returns a job that has already reached this process, if there is one.
    async fn try_receive(&self, destination: Destination) -> Option<Job>;

    /// Transports jobs until `stop`, and reports to `results` those that are confirmed, released or abandoned on the
    /// way.
    async fn run(&self, results: &ResultBatcher, stop: &CancellationToken);
}
