//! One life of a replica: its modules, caches and tasks, which all belong to one history of the database.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use futures_util::future::{OptionFuture, join};
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Process,
    tasks::{Stage, Tasks},
    wiring,
};
use crate::{
    gateway::{self, Gateway},
    model::ReplicaId,
    platform::{Database, Era, Interruption, Monitor},
};

/// How long the start waits for Redis and RabbitMQ, so that the first requests do not find them missing.
const FIRST_CONTACT: Duration = Duration::from_secs(3);

pub struct Replica {
    pub gateway: Arc<Gateway>,
    pub era: Era,
    tasks: Tasks,
    monitor: AbortOnDropHandle<Option<Interruption>>,
    stop_monitor: CancellationToken,
}

impl Replica {
    /// `predecessor` is this process's earlier life, whose leases and jobs need not run out first.
    pub async fn start(
        process: &Process,
        id: ReplicaId,
        database: Database,
        era: Era,
        predecessor: Option<&ReplicaId>,
    ) -> Result<Self> {
        // First, so that nothing is cached from a server that has not been verified.
        let (monitor, stop_monitor) =
            (Monitor::new(database.clone(), id.clone(), era.epoch.clone()), CancellationToken::new());
        let monitor = AbortOnDropHandle::new(tokio::spawn(monitor.run(stop_monitor.clone())));

        let (settings, telemetry) = (process.settings.clone(), process.telemetry.clone());
        let services =
            wiring::build(settings, database, id, era.clone(), telemetry, process.listener.address);
        let gateway = Gateway::new(services.await?);
        let endpoints = wiring::endpoints(&gateway)?;
        let joined = gateway.outbox.join(predecessor).await;
        joined.map_err(|error| anyhow!(error.cause())).context("cannot register this replica")?;
        let mut tasks = Tasks::default();
        wiring::spawn(&mut tasks, &gateway, endpoints, &era);
        let redis = OptionFuture::from(gateway.admin.redis.as_ref().map(|redis| redis.tried()));
        let rabbit = OptionFuture::from(gateway.admin.rabbit.as_ref().map(|rabbit| rabbit.tried()));
        let _ = timeout(FIRST_CONTACT, join(redis, rabbit)).await;
        Ok(Self { gateway, era, tasks, monitor, stop_monitor })
    }

    pub fn listen(&mut self, process: &Process) -> Result<()> {
        let (router, admin_router) = self.gateway.routers();
        let admin = process.admin_listener.as_ref().zip(admin_router);
        for (listener, router) in [(&process.listener, router)].into_iter().chain(admin) {
            let listener = listener.handle()?;
            self.tasks.spawn(Stage::Listeners, &self.gateway, async |gateway, _| {
                gateway::serve(&gateway, listener, router).await
            });
        }
        Ok(())
    }

    pub fn id(&self) -> &ReplicaId {
        self.gateway.outbox.replica()
    }

    /// Resolves when the monitor ends this life, or with an error when a task fails.
    pub async fn interrupted(&mut self) -> Result<Interruption> {
        tokio::select! {
            failure = self.tasks.first_failure() => Err(failure),
            ended = &mut self.monitor => ended.ok().flatten().context("the database's monitor failed"),
        }
    }

    /// Finishes what is under way, and gives up its leases.
    pub async fn shut_down(mut self) -> Result<()> {
        self.gateway.close().await;
        let outcome = self.tasks.stop().await;
        if let Err(error) = self.gateway.outbox.leave().await {
            tracing::warn!(cause = error.cause(), "cannot release this replica's leases; they will run out");
        }
        self.stop_monitor.cancel();
        if !self.monitor.is_finished() {
            let _ = self.monitor.await;
        }
        self.gateway.database.close().await;
        outcome
    }

    /// Ends a life that was interrupted, in the background. Nothing that it has queued passes its sealed fence.
    pub fn discard(mut self, time_limit: Duration) {
        self.gateway.begin_closing();
        tokio::spawn(timeout(time_limit, async move {
            self.gateway.close().await;
            let _ = self.tasks.stop().await;
            self.gateway.database.close().await;
        }));
    }
}
