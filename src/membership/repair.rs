//! The consumer of `membership` jobs: drops, on every replica, cached member lists that a change has overtaken.
//!
//! It reads the version as it is now, so a job that is late or repeated does what a new one would.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;

use super::{
    Membership,
    shared::{REPAIRS, Repaired},
    snapshot::{VERSIONS, Version},
};
use crate::{
    model::Result,
    outbox::{Consumer, Job, Outcome},
    platform::{Subscription, sql, unpack},
};

#[async_trait]
impl Consumer for Membership {
    async fn consume(&self, job: &Job) -> Outcome {
        self.repair(job).await.map_or_else(Outcome::from, |()| Outcome::Done)
    }
}

impl Membership {
    pub fn subscription(self: &Arc<Self>) -> Subscription {
        let membership = self.clone();
        let hear =
            move |message: Option<&[u8]>| match message.map(|bytes| unpack::<Repaired>("a repair", bytes)) {
                Some(Ok(repaired)) => {
                    repaired.iter().for_each(|(id, version)| membership.snapshots.raise(id, *version))
                }
                // There is no telling which repairs were missed.
                _ => membership.snapshots.clear(),
            };
        Subscription { channel: REPAIRS.to_owned(), hear: Box::new(hear) }
    }

    async fn repair(&self, job: &Job) -> Result<()> {
        let changed: BTreeSet<_> = job.events().iter().map(|event| event.conversation).collect();
        let versions: Vec<Version> =
            self.database.rows(sql!("{VERSIONS} c.conversation_key IN (..)").among(changed)).await?;
        versions.iter().for_each(|latest| self.snapshots.raise(&latest.id, latest.version));
        match &self.shared {
            Some(shared) => shared.repair(&versions).await,
            None => Ok(()),
        }
    }
}
