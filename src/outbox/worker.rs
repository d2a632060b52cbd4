//! Runs jobs: claims them from the table, takes them off the bus, and handles their failures. Start at [`Worker`].

mod attempt;
mod claimer;
mod failures;
mod runner;

pub use attempt::{TryAborted, backoff, observed};
pub use claimer::Claimer;
pub use failures::FailureRecorder;
pub use runner::Worker;
