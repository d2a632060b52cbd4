//! Runs jobs: claims them from the table, takes them off the bus, and decides what becomes of one that fails.

mod attempt;
mod claimer;
mod failures;
mod runner;

pub use attempt::{TryAborted, backoff, observed};
pub use claimer::Claimer;
pub use failures::FailureRecorder;
pub use runner::Worker;
