//! Starts a server, starts it again in place when the database's history changes, and stops it in order.

mod listener;
#[cfg(test)]
mod query_plans;
mod replica;
mod tasks;
mod wiring;

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use backon::{ConstantBuilder, Retryable};
use tokio::time::{sleep, timeout};

use self::{listener::Listener, replica::Replica};
use crate::{
    config::Settings,
    model::ReplicaId,
    platform::{Database, Interruption, check_locks, check_settings, migrate},
    telemetry::Telemetry,
};

const RESTART_PAUSE: Duration = Duration::from_millis(500);
/// After this many failures the process exits with the cause, and is left to its supervisor.
const RESTART_TRIES: usize = 120;

/// A server that is accepting connections.
pub struct App {
    process: Process,
    replica: Replica,
}

/// What lasts as long as the process does.
struct Process {
    settings: Arc<Settings>,
    telemetry: Arc<Telemetry>,
    listener: Listener,
    admin_listener: Option<Listener>,
}

impl App {
    pub async fn start(settings: Settings) -> Result<Self> {
        let id = ReplicaId::generate();
        let telemetry = Arc::new(Telemetry::install(id.to_string())?);
        let database = Database::open(&settings).await?;
        // Before the migration, so that a port in use is reported without touching the data.
        let listener = Listener::bind(settings.listen, "--listen (`listen`)")?;
        let admin_listener =
            settings.admin_listen.map(|address| Listener::bind(address, "`admin_listen`")).transpose()?;
        check_settings(&database, settings.database.accept_commit_loss).await?;
        migrate(&database).await?;
        check_locks(&database).await?;
        database.check_may_serve().await?;

        let process = Process { settings: Arc::new(settings), telemetry, listener, admin_listener };
        let era = database.era().await?;
        let replica = Replica::start(&process, id, database, era, None).await?;
        Ok(Self { process, replica })
    }

    pub fn address(&self) -> SocketAddr {
        self.process.listener.address
    }

    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.process.admin_listener.as_ref().map(|listener| listener.address)
    }

    pub fn replica(&self) -> &ReplicaId {
        self.replica.id()
    }

    pub fn database_location(&self) -> &str {
        self.replica.gateway.database.location()
    }

    /// Serves until `stop` resolves or a task fails, and then shuts down.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let (Self { process, mut replica }, mut stop) = (self, pin!(stop));
        let outcome = loop {
            let interruption = tokio::select! {
                () = &mut stop => break Ok(()),
                interrupted = replica.interrupted() => match interrupted {
                    Ok(interruption) => interruption,
                    Err(failure) => break Err(failure),
                },
            };
            replica = tokio::select! {
                () = &mut stop => return Ok(()),
                successor = process.restart(replica, interruption) => successor?,
            };
        };

        let Process { settings, telemetry, listener, admin_listener } = process;
        drop((listener, admin_listener));
        tracing::info!("shutting down");
        replica.gateway.begin_draining();
        sleep(Duration::from_secs(settings.shutdown.notice_seconds.into())).await;
        let shut_down = async {
            let outcome = replica.shut_down().await;
            telemetry.flush().await;
            tracing::info!("stopped");
            outcome
        };
        let finished = timeout(settings.shutdown.deadline_seconds.get(), shut_down).await;
        outcome.and(finished.context("the shutdown ran past `shutdown.deadline_seconds`").flatten())
    }
}

impl Process {
    /// Replaces every module, since a database that has gone back gives its keys out again, and any cache or queue
    /// could then mistake one user or conversation for another.
    async fn restart(&self, ended: Replica, interruption: Interruption) -> Result<Replica> {
        let (predecessor, era, sealed) =
            (ended.id().clone(), ended.era.clone(), ended.gateway.database.clone());
        tokio::spawn(timeout(self.settings.shutdown.deadline_seconds.get(), ended.discard()));
        let start = || async {
            let database = sealed.reopen(&self.settings).await?;
            migrate(&database).await?;
            database.check_may_serve().await?;
            let era = database.era_after(&era, &interruption).await?;
            Replica::start(self, ReplicaId::generate(), database, era, Some(&predecessor)).await
        };
        let replica = start
            .retry(ConstantBuilder::new().with_delay(RESTART_PAUSE).with_max_times(RESTART_TRIES))
            .notify(|error, _| tracing::warn!(cause = format!("{error:#}"), "cannot start again; will retry"))
            .await
            .context("cannot start again after the database changed")?;
        tracing::info!(replica = %replica.id(), epoch = %replica.era.epoch, "serving again");
        Ok(replica)
    }
}
