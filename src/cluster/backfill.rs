//! Computes, for the rows from before an upgrade, data that the new version keeps for every row.
//!
//! The migration sets a [`StateKey`] to 0. Each transaction then fills a few rows and stores the last one's key there,
//! and the final one removes it.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{
    features::FeatureGate,
    tasks::{ResumableTask, Schedule, TaskLease},
};
use crate::{
    model::Result,
    platform::{Database, StateKey, Txn, fault_point},
};

pub const BACKFILL_SCHEDULE: Schedule = Schedule {
    poll: Duration::from_secs(1),
    lease_time: Duration::from_secs(10),
    longest_retry: Duration::from_secs(10),
};

#[async_trait]
pub trait Backfill: Send + Sync {
    /// The name of the task's lease, which also identifies the task in logs.
    const NAME: &str;
    /// The feature level from which replicas keep the data themselves.
    const LEVEL: i64;
    const PROGRESS: StateKey;

    /// Locks and fills the next few rows after this key. Returns the key of the last, or `None` if there are none.
    async fn fill(txn: &Txn, after: i64) -> Result<Option<i64>>;
}

pub struct BackfillTask<B> {
    database: Database,
    features: Arc<FeatureGate>,
    backfill: PhantomData<B>,
}

impl<B> BackfillTask<B> {
    pub fn new(database: Database, features: Arc<FeatureGate>) -> Self {
        Self { database, features, backfill: PhantomData }
    }
}

#[async_trait]
impl<B: Backfill> ResumableTask for BackfillTask<B> {
    const NAME: &str = B::NAME;
    type Work = ();

    /// Waits until the last older replica has gone, since that one changes rows without their data.
    async fn pending(&self) -> Result<Vec<()>> {
        if self.features.level() < B::LEVEL {
            return Ok(Vec::new());
        }
        Ok(Vec::from_iter(B::PROGRESS.get::<i64>(&self.database).await?.map(drop)))
    }

    async fn resume(&self, (): &(), lease: &TaskLease<'_>) -> Result<()> {
        while self.database.transaction(step::<B>).await? {
            fault_point!(format!("{}.after_step", B::PROGRESS.name()));
            lease.renew().await?;
        }
        Ok(())
    }
}

/// Returns false once every row is done.
async fn step<B: Backfill>(txn: Txn) -> Result<bool> {
    let Some(after) = B::PROGRESS.lock::<i64>(&txn).await? else { return Ok(false) };
    let last = B::fill(&txn, after).await?;
    match last {
        Some(last) => B::PROGRESS.set(&txn, last),
        None => B::PROGRESS.remove(&txn),
    }
    Ok(last.is_some())
}
