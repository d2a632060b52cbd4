//! Coordination between replicas through the database: which replicas are alive, which one runs each background task,
//! the epoch, and the shared feature level. Start at [`Registry`].
//!
//! Leases use the database's clock, so the replicas' own clocks need not agree.

mod backfill;
mod epoch;
mod features;
mod leases;
mod registry;
mod tasks;

pub use backfill::{BACKFILL_SCHEDULE, Backfill, BackfillTask};
pub use epoch::{CurrentEpoch, current_epoch, epoch_after_interruption, renew_epoch};
pub use features::{
    COMMUNITIES, FOLDING_AND_THUMBNAILS, FeatureGate, IMPORTS, NOTIFICATIONS, STREAMS, TENANTS_AND_RETENTION,
};
pub use leases::{Leases, PASS_ALLOWANCE};
pub use registry::{Registry, Replica, needs_redis};
pub use tasks::{ResumableTask, Schedule, TAKEN_OVER, TaskLease, run_task};
