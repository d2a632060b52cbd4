//! The transactional outbox, which runs the work that must follow a commit. Start at [`Outbox::stage`].
//!
//! A job is written in the same transaction as its events, and holds only references to them. It starts out leased to
//! this replica and goes straight onto the bus. If anything goes wrong, the lease expires and any replica can claim it.
//! Only its consumer's result finishes a job, and an outage never makes it dead.
//!
//! ```text
//! stage ─ commit ─ hand_over ─► bus ─► worker ─► Consumer ─► results ─► done, later, split or dead
//!                    table ─► claimer ─┘
//! ```
//!
//! A commit writes one job for each destination, not one for each message, so a batch shares the job's cost. In return,
//! a job that fails has to be split to find the event at fault.

mod bus;
mod destination;
mod encoding;
mod inspect;
mod job;
mod lane;
mod queue;
#[cfg(test)]
mod tests;
mod worker;

pub use bus::{Bus, MemoryBus, Publication, Queues, RabbitBus};
pub use destination::{Destination, Interest};
pub use inspect::{
    Backlog, JobFilter, JobReport, JobReports, Tally, discard_jobs, last_death, requeue_events,
    revive_dead_jobs, revive_jobs,
};
pub use job::{Consumer, Job, JobLease, JobResult, Outcome, next_commit_id};
pub use lane::{Lane, Lanes};
pub use queue::{
    ClockWatch, DeathCause, ExpiredJobs, Outbox, RETRY_DELAY_MAX, Recorded, ResultBatcher, RetryPlan, Staged,
    delete_done_jobs, expire_job_leases, mark_expired_dead, release_jobs, reschedule, split_job,
    stored_destinations,
};
#[cfg(test)]
pub use tests::TestOutbox;
pub use worker::{Claimer, FailureRecorder, TryAborted, Worker, backoff, observed};
