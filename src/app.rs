//! The server's lifecycle: it chooses the adapters, builds the modules, supervises their tasks, and shuts them down in
//! order. Start at [`App`].
//!
//! When the database loses commits or changes its epoch, the replica restarts inside the same process. Such a database
//! gives out the same keys a second time, so any cache or queue could mistake one user or conversation for another.
//! Rebuilding every module cannot miss one of them, as clearing them one by one could. Unlike exiting, it needs no
//! supervisor, and keeps the port open and the metrics that alerts depend on.

mod adapters;
mod background;
mod community_parts;
mod listener;
mod process;
mod push_parts;
#[cfg(test)]
mod query_plans;
mod replica;
mod services;
mod tasks;

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Error, Result, bail};
use backon::{ConstantBuilder, Retryable};
use tokio::time::{sleep, timeout};

use self::{listener::Listener, process::Process, replica::RunningReplica};
use crate::{
    cluster::{current_epoch, epoch_after_interruption},
    config::Settings,
    model::ReplicaId,
    platform::{
        Database, Interruption, check_locks, check_settings, inherit_commit_counters, migrate,
        migrate_if_behind,
    },
    telemetry::Telemetry,
    transfer::check_may_serve,
};

const RESTART_PAUSE: Duration = Duration::from_secs(1);
/// After this many failed retries of a restart, the process exits with the cause and leaves the rest to its supervisor.
const RESTART_TRIES: usize = 20;

const STOPPED_EARLY: &str =
    "stopped before it could start again; if the log tells of lost commits, run `tidings renew-epoch`";

/// A server that is accepting connections.
pub struct App {
    process: Process,
    replica: RunningReplica,
}

impl App {
    pub async fn start(settings: Settings, id: ReplicaId, telemetry: Telemetry) -> Result<Self> {
        let telemetry = Arc::new(telemetry);
        let database = Database::open(&settings).await?;
        // Bind before migrating, so that a port in use is reported without touching the data.
        let listener = Listener::bind(settings.listen, "--listen (`listen`)")?;
        let admin_listener =
            settings.admin_listen.map(|address| Listener::bind(address, "`admin_listen`")).transpose()?;
        check_settings(&database, settings.database.accept_commit_loss).await?;
        migrate(&database).await?;
        check_locks(&database).await?;
        check_may_serve(&database).await?;

        let process = Process { settings: Arc::new(settings), telemetry, listener, admin_listener };
        let current = current_epoch(&database).await?;
        let mut replica = RunningReplica::start(&process, id, database, current, None).await?;
        replica.listen(&process)?;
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
        self.replica.services.database.location()
    }

    /// Serves until `stop` resolves or a task fails, and then shuts down.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { process, mut replica } = self;
        let mut stop = pin!(stop);
        let outcome = loop {
            let interruption = tokio::select! {
                () = &mut stop => break Ok(()),
                interrupted = replica.interrupted() => match interrupted {
                    Ok(interruption) => interruption,
                    Err(failure) => break Err(failure),
                },
            };
            let mut restart = pin!(process.restart(&mut replica, interruption));
            tokio::select! {
                restarted = &mut restart => {
                    if restarted.is_err() {
                        let _ = timeout(process.settings.shutdown.deadline_seconds.get(), process.telemetry.flush()).await;
                    }
                    restarted?;
                }
                () = &mut stop => {
                    // The restart is what records a loss of commits in the database, so give it time to finish.
                    let restarted = timeout(process.settings.shutdown.deadline_seconds.get(), restart).await;
                    break restarted.context(STOPPED_EARLY)?;
                }
            }
        };

        let Process { settings, telemetry, listener, admin_listener } = process;
        drop((listener, admin_listener));
        tracing::info!("shutting down");
        replica.services.handlers.0.lifecycle.begin_draining();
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
    /// Replaces `replica` with a new one whose modules are all built afresh.
    ///
    /// Until the new replica is ready, the old one keeps answering `/healthz` and `/metrics`. Its fence is sealed, so
    /// it serves no data.
    async fn restart(&self, replica: &mut RunningReplica, interruption: Interruption) -> Result<()> {
        if matches!(interruption, Interruption::Rollback) {
            bail!("`tidings migrate --to` has taken the schema below this version's; run the older version");
        }
        let ended = &*replica;
        let pause = ConstantBuilder::new().with_delay(RESTART_PAUSE);
        let warn =
            |error: &Error, _| tracing::warn!(cause = format!("{error:#}"), "cannot start again; will retry");
        let settle = || async {
            let database = ended.services.database.reopen(&self.settings).await?;
            migrate_if_behind(&database).await?;
            let current = epoch_after_interruption(&database, &ended.current, &interruption).await?;
            if current.epoch == ended.current.epoch {
                inherit_commit_counters(&database, &ended.services.database);
            }
            Ok((database, current))
        };
        let start = || async {
            // Retry without limit, since this process may be the only one that knows about the lost commits.
            let (database, current) = settle.retry(pause.without_max_times()).notify(warn).await?;
            check_may_serve(&database).await?;
            RunningReplica::start(self, ReplicaId::generate(), database, current, Some(ended.id())).await
        };
        let successor = start.retry(pause.with_max_times(RESTART_TRIES)).notify(warn).await;
        let ended =
            std::mem::replace(replica, successor.context("cannot start again after the database changed")?);
        ended.discard(self.settings.shutdown.deadline_seconds.get());
        replica.listen(self)?;
        tracing::info!(replica = %replica.id(), epoch = %replica.current.epoch, "serving again");
        Ok(())
    }
}
