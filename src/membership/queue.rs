//! Admission control for the changes that are not batched, and so take a transaction each.

use std::time::Duration;

use crate::{
    model::{Caller, Result},
    platform::{FairPermit, FairQueue},
};

/// How many of one user's changes may run at once, so that a burst from one user barely delays the others.
const CHANGES_PER_USER: usize = 2;

const PERMIT_WAIT: Duration = Duration::from_secs(3);

/// Admits each user's changes a few at a time.
pub struct ChangeQueue(FairQueue);

impl Default for ChangeQueue {
    fn default() -> Self {
        Self(FairQueue::new(CHANGES_PER_USER, None, PERMIT_WAIT))
    }
}

impl ChangeQueue {
    /// An API key needs no permit.
    pub async fn admit(&self, caller: &Caller) -> Result<Option<FairPermit>> {
        match caller.payer() {
            Some(user) => self.0.take(user.0).await.map(Some),
            None => Ok(None),
        }
    }
}
