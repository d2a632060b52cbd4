//! The consumer of `membership` jobs, which invalidates outdated member lists in Redis and on every replica.
//!
//! It reads the current version from SQL, so a late or repeated job has the same effect as a new one.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;

use super::{
    local::LocalCache,
    redis::{REPAIRS, RedisCache, Repaired},
    snapshot::{LatestVersion, VERSIONS},
};
use crate::{
    model::Result,
    outbox::{Consumer, Job, Outcome},
    platform::{Database, Subscription, sql, unpack},
};

pub struct CacheRepair {
    pub database: Database,
    pub local: Arc<LocalCache>,
    pub shared: Option<RedisCache>,
}

#[async_trait]
impl Consumer for CacheRepair {
    async fn consume(&self, job: &Job) -> Outcome {
        self.repair(job).await.map_or_else(Outcome::from, |()| Outcome::Done)
    }
}

impl CacheRepair {
    pub fn subscription(&self) -> Subscription {
        let local = self.local.clone();
        let hear =
            move |message: Option<&[u8]>| match message.map(|bytes| unpack::<Repaired>("a repair", bytes)) {
                Some(Ok(repaired)) => repaired.iter().for_each(|(id, version)| local.raise(id, *version)),
                // After a gap in the subscription or an unreadable message, any invalidation may have been missed.
                _ => local.clear(),
            };
        Subscription { channel: REPAIRS.to_owned(), hear: Box::new(hear) }
    }

    async fn repair(&self, job: &Job) -> Result<()> {
        let changed: BTreeSet<_> =
            job.events.iter().filter_map(|event| Some(event.log_position()?.0)).collect();
        let versions: Vec<LatestVersion> =
            self.database.rows(sql!("{VERSIONS} c.conversation_key IN (..)").among(changed)).await?;
        versions.iter().for_each(|latest| self.local.raise(&latest.id, latest.version));
        match &self.shared {
            Some(shared) => shared.repair(&versions).await,
            None => Ok(()),
        }
    }
}
