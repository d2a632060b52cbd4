//! An operator's view of the outbox, and the actions that they can take on its jobs.

mod replay;
mod report;

pub use replay::{Tally, discard_jobs, last_death, requeue_events, revive_dead_jobs, revive_jobs};
pub use report::{Backlog, JobFilter, JobReport, JobReports};
