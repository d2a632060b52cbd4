//! This replica's presence in the database: its own row, and the leases on chores that only one may run.

use std::{sync::atomic::Ordering, time::Duration};

use parking_lot::Mutex;
use sea_orm::FromQueryResult;
use serde::Serialize;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::{
    Outbox,
    features::{self, FEATURE_LEVEL},
    store::{self, millis},
};
use crate::{
    model::{Error, ReplicaId, Result, Timestamp},
    platform::{Txn, every, sql},
};

/// A chore's lease outlasts its pause by this much, which covers the pass itself.
const CHORE_GRACE: Duration = Duration::from_secs(30);

/// A server process whose lease is current.
#[derive(Serialize, ToSchema, FromQueryResult)]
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

/// What to tell the operator if these replicas can reach each other's devices only through the sweep.
pub fn needs_redis(replicas: &[Replica]) -> Option<&'static str> {
    (replicas.len() > 1 && replicas.iter().any(|replica| !replica.redis)).then_some(
        "several replicas share this database, and each needs Redis (`redis_url`). Nothing is lost, \
         but an event reaches the devices on another replica only with the next sweep",
    )
}

impl Outbox {
    /// Call before serving. `predecessor` is a replica that is known to have ended without leaving.
    pub async fn join(&self, predecessor: Option<&ReplicaId>) -> Result<()> {
        if self.database.is_exclusive() {
            // Whoever held these is dead, since we hold the folder's lock. There is nothing to wait for.
            let take_over = |txn: Txn| async move {
                txn.execute(sql!("DELETE FROM replicas")).await?;
                txn.execute(sql!("DELETE FROM leases")).await?;
                store::expire_all(&txn).await
            };
            self.database.transaction(take_over).await?;
        } else if let Some(predecessor) = predecessor {
            self.remove(predecessor).await?;
        }
        self.renew(false).await?;
        self.check_level()
    }

    /// Ends by itself if the other replicas have gone on to features that this one lacks.
    pub async fn run_renewal(&self, stop: &CancellationToken) {
        let stop = &stop.child_token();
        // The first and the last of an unbroken run of renewals.
        let run = &Mutex::new((Instant::now(), Instant::now()));
        every(self.lease_time() / 3, "replica lease", stop, || async {
            let (now, (first, last)) = (Instant::now(), *run.lock());
            let first = if now - last < self.lease_time() { first } else { now };
            self.renew(now - first >= self.lease_time()).await?;
            *run.lock() = (first, now);
            if let Err(error) = self.check_level() {
                tracing::error!("{error}");
                stop.cancel();
            }
            self.look_around().await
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

    /// Whether there are replicas that this one cannot reach, or be reached by, through Redis.
    pub fn lacks_redis(&self) -> bool {
        self.lacks_redis.load(Ordering::Relaxed)
    }

    /// Records what has finished and gives up every lease. Call once the workers have stopped.
    pub async fn leave(&self) -> Result<()> {
        self.settle().await?;
        self.remove(&self.replica).await
    }

    async fn remove(&self, replica: &ReplicaId) -> Result<()> {
        let remove = |txn: Txn| async move {
            store::release_all(&txn, replica).await?;
            txn.execute(sql!("DELETE FROM leases WHERE owner = ?", replica.clone())).await?;
            txn.execute(sql!("DELETE FROM replicas WHERE replica_id = ?", replica.clone())).await.map(drop)
        };
        self.database.transaction(remove).await
    }

    pub async fn replicas(&self) -> Result<Vec<Replica>> {
        let now = self.database.dialect().now();
        let query = sql!(
            "SELECT replica_id AS id, version, feature_level, redis, rabbitmq, started_at, expires_at FROM replicas \
             WHERE expires_at > {now} ORDER BY started_at, replica_id"
        );
        self.database.rows(query).await
    }

    /// Runs `pass` at each retention interval, on whichever one replica holds the lease called `name`.
    ///
    /// A pass must be safe to run twice at once: the lease only saves work.
    pub async fn run_singleton<F>(&self, name: &str, stop: &CancellationToken, pass: impl Fn() -> F)
    where
        F: Future<Output = Result<()>>,
    {
        let pause = self.settings.retention.interval_seconds.get();
        every(pause, name, stop, || async {
            if self.hold(name, pause + CHORE_GRACE).await? { pass().await } else { Ok(()) }
        })
        .await;
    }

    /// Takes or extends the lease called `name`, unless another replica has it.
    pub async fn hold(&self, name: &str, time: Duration) -> Result<bool> {
        let take = |txn: Txn| async move {
            let (now, keep) = (txn.dialect().now(), txn.dialect().on_conflict("name = name"));
            txn.execute(sql!("INSERT INTO leases (name, owner, expires_at) VALUES (?, '', 0) {keep}", name))
                .await?;
            let take = sql!(
                "UPDATE leases SET owner = ?, expires_at = {now} + ? \
                 WHERE name = ? AND (owner = ? OR expires_at <= {now})",
                self.replica.clone(),
                millis(time),
                name,
                self.replica.clone()
            );
            Ok(txn.execute(take).await? == 1)
        };
        self.database.transaction(take).await
    }

    async fn look_around(&self) -> Result<()> {
        let mut replicas = self.replicas().await?;
        // One that has not renewed since this one started may be the crashed run that this one replaces.
        let started = replicas.iter().find(|replica| replica.id == self.replica).map(|me| me.started_at);
        replicas
            .retain(|replica| started.is_some_and(|at| replica.expires_at.since(at) >= self.lease_time()));
        let warning = needs_redis(&replicas);
        if let (false, Some(warning)) = (self.lacks_redis.swap(warning.is_some(), Ordering::Relaxed), warning)
        {
            tracing::warn!("{warning}");
        }
        Ok(())
    }

    /// `is_steady` says that the database has taken renewals for a whole lease, so every live replica has one.
    pub(super) async fn renew(&self, is_steady: bool) -> Result<()> {
        let renew = |txn: Txn| async move {
            let (now, extend) =
                (txn.dialect().now(), txn.dialect().on_conflict("expires_at = new(expires_at)"));
            let upsert = sql!(
                "INSERT INTO replicas (replica_id, version, feature_level, redis, rabbitmq, started_at, expires_at) \
                 VALUES (?, ?, {FEATURE_LEVEL}, ?, ?, {now}, {now} + ?) {extend}",
                self.replica.clone(),
                env!("CARGO_PKG_VERSION"),
                self.settings.redis_url.is_some(),
                self.settings.amqp_url.is_some(),
                millis(self.lease_time())
            );
            txn.defer(upsert);
            features::raise_level(&txn, is_steady).await
        };
        self.features.set(self.database.transaction(renew).await?);
        Ok(())
    }
}
