//! Keeps a feature off until every live replica can read and enforce it.
//!
//! Each replica publishes its feature level with its lease. The installation's level rises to the lowest level among
//! the live replicas, and only `tidings migrate --to` lowers it.

use std::{
    sync::atomic::{AtomicI64, Ordering},
    time::Duration,
};

use sea_orm::{ColumnTrait, EntityTrait, ExprTrait, QueryFilter, QueryTrait};

use crate::{
    model::{Error, Result},
    platform::{SchemaVersion, StateKey, Txn},
    schema::replica,
};

/// This build's feature level. It equals the schema version, because every feature that older replicas would misread
/// comes with a migration.
pub const FEATURE_LEVEL: i64 = SchemaVersion::LATEST.0;

/// From this level, every replica folds text in the same way, and attaches and deletes a thumbnail with its picture.
pub const FOLDING_AND_THUMBNAILS: i64 = 4;

/// From this level, every replica keeps tenants apart, indexes conversations' metadata, and hides expired messages.
pub const TENANTS_AND_RETENTION: i64 = 5;

/// From this level, every replica writes notification jobs, and deletes push tokens with their login or their device.
pub const NOTIFICATIONS: i64 = 6;

/// From this level, every replica knows which messages were imported, and keeps them from channels' followers.
pub const IMPORTS: i64 = 7;

/// From this level, every replica enforces bans and slow mode, and knows of invites, contacts, reports and forwarded
/// messages.
pub const COMMUNITIES: i64 = 8;

/// From this level, every replica reads an open stream's text, and deletes it with its message.
pub const STREAMS: i64 = 9;

/// The installation's level, as this replica last read it.
#[derive(Default)]
pub struct FeatureGate(AtomicI64);

impl FeatureGate {
    pub fn level(&self) -> i64 {
        self.0.load(Ordering::Relaxed)
    }

    /// Fails if the installation is below `level`. Call it before writing anything that an older replica would misread
    /// or ignore.
    pub fn require(&self, level: i64, feature: impl ToString) -> Result<()> {
        if self.level() < level { Err(Error::OlderReplica(feature.to_string())) } else { Ok(()) }
    }

    pub(super) fn set(&self, level: i64) {
        self.0.fetch_max(level, Ordering::Relaxed);
    }
}

/// Raises the stored level to the lowest level among the replicas, and returns the stored level.
///
/// After a database outage every lease has expired, even those of live replicas. So a replica with an expired lease
/// still counts, unless `expiry_means_gone` is set.
pub async fn raise_level(txn: &Txn, expiry_means_gone: bool) -> Result<i64> {
    let is_live = replica::Column::ExpiresAt.into_expr().gt(txn.dialect().now_plus(Duration::ZERO));
    let counted = replica::Entity::find().apply_if(expiry_means_gone.then_some(is_live), QueryFilter::filter);
    let lowest = counted.all(txn).await?.iter().map(|replica| replica.feature_level).min();
    StateKey::FeatureLevel.raise(txn, lowest.unwrap_or(0)).await
}
