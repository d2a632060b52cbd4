//! Tracks which replicas are alive. Each replica keeps renewing the lease on its own row in `replicas`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use sea_orm::{ColumnTrait, EntityTrait, ExprTrait, QueryFilter, QueryOrder};
use serde::Serialize;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::features::{FEATURE_LEVEL, FeatureGate, raise_level};
use crate::{
    config::Settings,
    model::{Error, ReplicaId, Result, Timestamp},
    platform::{Database, Txn, every, millis, sql},
    schema::{lease, replica},
};

/// A server process whose lease is current.
#[derive(Serialize, ToSchema)]
pub struct Replica {
    id: ReplicaId,
    version: String,
    /// What it can read and enforce.
    feature_level: i64,
    /// Whether it is set up to use Redis.
    redis: bool,
    /// Whether it is set up to use RabbitMQ.
    rabbitmq: bool,
    started_at: Timestamp,
    /// The end of its lease.
    expires_at: Timestamp,
}

/// Returns a warning for the operator if there are several replicas and one is not configured for Redis. Events then
/// reach the devices on another replica only through the sweep.
pub fn needs_redis(replicas: &[Replica]) -> Option<&'static str> {
    (replicas.len() > 1 && replicas.iter().any(|replica| !replica.redis)).then_some(
        "several replicas share this database, and each needs Redis (`redis_url`). Nothing is lost, \
         but an event reaches the devices on another replica only with the next sweep",
    )
}

pub struct Registry {
    database: Database,
    settings: Arc<Settings>,
    id: ReplicaId,
    features: Arc<FeatureGate>,
    /// Whether [`needs_redis`] returned a warning at the last renewal.
    lacks_redis: AtomicBool,
}

impl Registry {
    pub fn new(
        database: Database,
        settings: Arc<Settings>,
        id: ReplicaId,
        features: Arc<FeatureGate>,
    ) -> Self {
        Self { database, settings, id, features, lacks_redis: AtomicBool::new(false) }
    }

    pub fn id(&self) -> &ReplicaId {
        &self.id
    }

    pub fn feature_level(&self) -> i64 {
        self.features.level()
    }

    /// Registers this replica. Call it before serving. `predecessor` is a replica that is known to have stopped without
    /// calling [`Registry::leave`].
    pub async fn join(&self, predecessor: Option<&ReplicaId>) -> Result<()> {
        if self.database.is_exclusive() {
            // This process holds the data folder's lock, so whoever held these leases is dead.
            let take_over = |txn: Txn| async move {
                txn.defer(replica::Entity::delete_many());
                txn.defer(lease::Entity::delete_many());
                Ok(())
            };
            self.database.transaction(take_over).await?;
        } else if let Some(predecessor) = predecessor {
            self.remove(predecessor).await?;
        }
        self.renew(false).await?;
        self.check_level()
    }

    /// Keeps renewing this replica's lease. Returns early, which shuts the server down, if the installation's feature
    /// level has risen above this build's.
    pub async fn run_renewal(&self, stop: &CancellationToken) {
        let stop = &stop.child_token();
        // The times of the first and the latest renewal since the lease last lapsed.
        let run = &Mutex::new((Instant::now(), Instant::now()));
        every(self.lease_time() / 3, "replica lease", stop, || async {
            let now = Instant::now();
            let (first, last) = *run.lock();
            let first = if now - last < self.lease_time() { first } else { now };
            self.renew(now - first >= self.lease_time()).await?;
            *run.lock() = (first, now);
            if let Err(error) = self.check_level() {
                tracing::error!("{error}");
                stop.cancel();
            }
            self.check_redis().await
        })
        .await;
    }

    fn check_level(&self) -> Result<()> {
        if self.features.level() > FEATURE_LEVEL {
            return Err(Error::Unavailable(
                "the other replicas use features that this version lacks; upgrade it",
            ));
        }
        Ok(())
    }

    /// Whether there are several live replicas and at least one of them is not configured for Redis.
    pub fn lacks_redis(&self) -> bool {
        self.lacks_redis.load(Ordering::Relaxed)
    }

    /// Gives up this replica's row and its leases on background tasks.
    pub async fn leave(&self) -> Result<()> {
        self.remove(&self.id).await
    }

    /// The replicas whose leases are current, oldest first.
    pub async fn replicas(&self) -> Result<Vec<Replica>> {
        let live = replica::Entity::find()
            .filter(
                replica::Column::ExpiresAt.into_expr().gt(self.database.dialect().now_plus(Duration::ZERO)),
            )
            .order_by_asc(replica::Column::StartedAt)
            .order_by_asc(replica::Column::ReplicaId);
        let describe = |row: replica::Model| Replica {
            id: row.replica_id,
            version: row.version,
            feature_level: row.feature_level,
            redis: row.redis,
            rabbitmq: row.rabbitmq,
            started_at: row.started_at,
            expires_at: row.expires_at,
        };
        Ok(live.all(&self.database).await?.into_iter().map(describe).collect())
    }

    /// Deletes the rows of replicas that died long ago.
    pub async fn delete_dead(&self) -> Result<()> {
        let delete = |txn: Txn| async move {
            let long_ago = txn.dialect().now_minus(self.settings.retention.done_jobs_seconds.get());
            let dead =
                replica::Entity::delete_many().filter(replica::Column::ExpiresAt.into_expr().lt(long_ago));
            Ok(dead.exec(&txn).await?)
        };
        self.database.transaction(delete).await.map(drop)
    }

    /// Renews this replica's lease and refreshes the feature level. `is_steady` means that renewals have succeeded for
    /// a whole lease period, so every live replica has had time to renew its own lease.
    pub async fn renew(&self, is_steady: bool) -> Result<()> {
        let renew = |txn: Txn| async move {
            let now = txn.dialect().now();
            let extend = txn.dialect().on_conflict("expires_at = new(expires_at)");
            txn.defer(sql!(
                "INSERT INTO replicas (replica_id, version, feature_level, redis, rabbitmq, started_at, expires_at) \
                 VALUES (?, ?, {FEATURE_LEVEL}, ?, ?, {now}, {now} + ?) {extend}",
                self.id.clone(),
                env!("CARGO_PKG_VERSION"),
                self.settings.redis_url.is_some(),
                self.settings.amqp_url.is_some(),
                millis(self.lease_time())
            ));
            raise_level(&txn, is_steady).await
        };
        self.features.set(self.database.transaction(renew).await?);
        Ok(())
    }

    async fn remove(&self, id: &ReplicaId) -> Result<()> {
        let remove = |txn: Txn| async move {
            txn.defer(lease::Entity::delete_many().filter(lease::Column::Owner.eq(id.clone())));
            txn.defer(replica::Entity::delete_many().filter(replica::Column::ReplicaId.eq(id.clone())));
            Ok(())
        };
        self.database.transaction(remove).await
    }

    async fn check_redis(&self) -> Result<()> {
        let mut replicas = self.replicas().await?;
        // Ignore replicas that have not renewed since this one started. One may be the crashed process that this one
        // replaces.
        let started = replicas.iter().find(|replica| replica.id == self.id).map(|me| me.started_at);
        replicas
            .retain(|replica| started.is_some_and(|at| replica.expires_at.since(at) >= self.lease_time()));
        let warning = needs_redis(&replicas);
        if let (false, Some(warning)) = (self.lacks_redis.swap(warning.is_some(), Ordering::Relaxed), warning)
        {
            tracing::warn!("{warning}");
        }
        Ok(())
    }

    fn lease_time(&self) -> Duration {
        self.settings.outbox.lease_seconds.get()
    }
}
