//! A replica from its start until it shuts down or is restarted. Its modules, caches and tasks belong to one epoch.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    background::spawn_background_tasks,
    process::Process,
    services::Services,
    tasks::{Stage, Tasks},
};
use crate::{
    cluster::CurrentEpoch,
    gateway::{self, routers},
    model::{Error, ReplicaId},
    outbox::{expire_job_leases, release_jobs},
    platform::{Database, Interruption, Monitor},
};

/// How long startup waits for Redis and RabbitMQ, so that the first requests do not find them unavailable.
const FIRST_CONTACT: Duration = Duration::from_secs(3);

pub struct RunningReplica {
    pub services: Arc<Services>,
    pub current: CurrentEpoch,
    tasks: Tasks,
    monitor: AbortOnDropHandle<Option<Interruption>>,
    stop_monitor: CancellationToken,
}

impl RunningReplica {
    /// `predecessor` is the replica that this process ran before a restart. Its leases and jobs are released at once,
    /// without waiting for them to expire.
    pub async fn start(
        process: &Process,
        id: ReplicaId,
        database: Database,
        current: CurrentEpoch,
        predecessor: Option<&ReplicaId>,
    ) -> Result<Self> {
        // The monitor starts first, so that nothing is cached from a database that has not been verified.
        let monitor = Monitor::new(database.clone(), id.clone(), current.epoch.clone());
        let stop_monitor = CancellationToken::new();
        let monitor = AbortOnDropHandle::new(tokio::spawn(monitor.run(stop_monitor.clone())));

        let services = Arc::new(
            Services::build(
                process.settings.clone(),
                process.telemetry.clone(),
                process.listener.address,
                database,
                id,
                &current,
            )
            .await?,
        );
        let joined = async {
            match predecessor {
                _ if services.database.is_exclusive() => expire_job_leases(&services.database).await?,
                Some(predecessor) => release_jobs(&services.database, predecessor).await?,
                None => {}
            }
            services.registry.join(predecessor).await
        };
        joined.await.map_err(Error::into_cause).context("cannot register this replica")?;
        // This comes before the tasks start, so that they never delete by a lifetime that the operator has raised.
        services
            .ageing
            .publish()
            .await
            .map_err(Error::into_cause)
            .context("cannot store `retention.message_seconds`")?;

        let mut tasks = Tasks::default();
        spawn_background_tasks(&mut tasks, &services);
        let _ = timeout(FIRST_CONTACT, services.gauges.services.tried()).await;
        Ok(Self { services, current, tasks, monitor, stop_monitor })
    }

    pub fn listen(&mut self, process: &Process) -> Result<()> {
        let (router, admin_router) = routers(&self.services.handlers);
        let admin = process.admin_listener.as_ref().zip(admin_router);
        for (listener, router) in [(&process.listener, router)].into_iter().chain(admin) {
            let listener = listener.handle()?;
            self.tasks.spawn(Stage::Listeners, &self.services, async |services, _| {
                gateway::serve(&services.handlers, listener, router).await
            });
        }
        Ok(())
    }

    pub fn id(&self) -> &ReplicaId {
        self.services.registry.id()
    }

    /// Resolves when the monitor calls for a restart, or with an error when a task fails.
    pub async fn interrupted(&mut self) -> Result<Interruption> {
        tokio::select! {
            failure = self.tasks.first_failure() => Err(failure),
            ended = &mut self.monitor => ended.ok().flatten().context("the database's monitor failed"),
        }
    }

    /// Finishes the work in progress, releases this replica's leases, and closes the database.
    pub async fn shut_down(mut self) -> Result<()> {
        self.services.handlers.0.lifecycle.close().await;
        let outcome = self.tasks.stop().await;
        if let Err(error) = self.leave().await {
            tracing::warn!(cause = error.cause(), "cannot release this replica's leases; they will run out");
        }
        self.stop_monitor.cancel();
        if !self.monitor.is_finished() {
            let _ = self.monitor.await;
        }
        self.services.database.close().await;
        outcome
    }

    /// Records the pending job results and releases every lease. The workers must have stopped.
    async fn leave(&self) -> Result<(), Error> {
        let Services { database, settings, results, registry, .. } = &*self.services;
        results.flush(database, settings.outbox.lease_seconds.get()).await?;
        release_jobs(database, registry.id()).await?;
        registry.leave().await
    }

    /// Stops an interrupted replica in the background. Its fence is sealed, so none of its queued work reaches the
    /// database.
    pub fn discard(mut self, time_limit: Duration) {
        self.services.handlers.0.lifecycle.begin_closing();
        tokio::spawn(timeout(time_limit, async move {
            self.services.handlers.0.lifecycle.close().await;
            let _ = self.tasks.stop().await;
            self.services.database.close().await;
        }));
    }
}
