//! Holds a feature back until every live replica can read and enforce it.
//!
//! Each replica publishes its feature level with its lease. The installation's level is the lowest that the live
//! replicas have had, and only `tidings migrate --to` lowers it.

use std::sync::atomic::{AtomicI64, Ordering};

use crate::{
    model::{Error, Result},
    platform::{Note, SchemaVersion, Txn, sql},
};

/// A feature that older replicas would misread comes with a migration, so the two numbers are one.
pub(super) const FEATURE_LEVEL: i64 = SchemaVersion::LATEST.0;

/// The installation's level, as this replica last read it.
#[derive(Default)]
pub struct Features(AtomicI64);

impl Features {
    pub fn level(&self) -> i64 {
        self.0.load(Ordering::Relaxed)
    }

    /// Call it before writing anything that a replica below `level` would misread or ignore.
    pub fn require(&self, level: i64, feature: impl ToString) -> Result<()> {
        if self.level() < level { Err(Error::OlderReplica(feature.to_string())) } else { Ok(()) }
    }

    pub(super) fn set(&self, level: i64) {
        self.0.fetch_max(level, Ordering::Relaxed);
    }
}

/// Raises the stored level as far as the replicas allow, and returns it.
///
/// After an outage of the database every lease has run out, though its holder may be alive. So a lease that has
/// run out still counts, unless `expiry_means_gone`.
pub(super) async fn raise_level(txn: &Txn, expiry_means_gone: bool) -> Result<i64> {
    let live = if expiry_means_gone { txn.dialect().now() } else { "0" };
    let lowest = txn.tuple(sql!("SELECT MIN(feature_level) FROM replicas WHERE expires_at > {live}")).await?;
    Note::FeatureLevel.raise(txn, Option::flatten(lowest).unwrap_or(0)).await
}
