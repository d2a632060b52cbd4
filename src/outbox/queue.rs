//! The `outbox` table: writing jobs, recording their results, and deleting old ones. Start at [`Outbox`].

mod clock;
mod results;
mod retention;
mod staging;
mod store;

pub use clock::{ClockWatch, RETRY_DELAY_MAX};
pub use results::{ResultBatcher, record_now};
pub use retention::{DeathCause, ExpiredJobs, delete_done_jobs, mark_expired_dead};
pub use staging::{Outbox, Staged};
#[cfg(test)]
pub use store::insert_leased;
pub use store::{
    Claimed, DEAD, DONE, PENDING, PUBLISHED, Recorded, RetryPlan, any_due, claim_due, count_failure_ahead,
    expire_job_leases, release_jobs, reschedule, split_job, stored_destinations,
};
