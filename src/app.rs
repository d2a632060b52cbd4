//! Starts a server, supervises its tasks, and stops them in order.

#[cfg(test)]
mod query_plans;
mod tasks;
mod wiring;

use std::{io::ErrorKind, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::{OptionFuture, join};
use tokio::{
    net::{TcpListener, TcpSocket},
    time::{sleep, timeout},
};

use self::tasks::{Stage, Tasks};
use crate::{
    config::Settings,
    gateway::{self, Gateway},
    model::ReplicaId,
    platform::{Database, migrate},
    telemetry::Telemetry,
};

/// How long the start waits for Redis and RabbitMQ, so that the first requests do not find them missing.
const FIRST_CONTACT: Duration = Duration::from_secs(3);
/// Deep enough for a crowd that reconnects at once. The kernel may lower it.
const ACCEPT_BACKLOG: u32 = 4096;

/// A server that is accepting connections.
pub struct App {
    pub address: SocketAddr,
    pub admin_address: Option<SocketAddr>,
    gateway: Arc<Gateway>,
    tasks: Tasks,
}

impl App {
    pub async fn start(settings: Settings) -> Result<Self> {
        let replica = ReplicaId::generate();
        let telemetry = Telemetry::install(replica.to_string())?;
        let database = Database::open(&settings).await?;
        // Before the migration, so that a port in use is reported without touching the data.
        let listener = bind(settings.listen, "--listen (`listen`)")?;
        let admin_listener =
            settings.admin_listen.map(|address| bind(address, "`admin_listen`")).transpose()?;
        migrate(&database).await?;
        database.check_may_serve().await?;

        let address = listener.local_addr()?;
        let gateway =
            Gateway::new(wiring::build(Arc::new(settings), database, replica, telemetry, address).await?);
        let endpoints = wiring::endpoints(&gateway)?;
        let joined = gateway.outbox.join().await;
        joined.map_err(|error| anyhow!(error.cause())).context("cannot register this replica")?;
        let mut tasks = Tasks::default();
        wiring::spawn(&mut tasks, &gateway, endpoints);
        let redis = OptionFuture::from(gateway.admin.redis.as_ref().map(|redis| redis.tried()));
        let rabbit = OptionFuture::from(gateway.admin.rabbit.as_ref().map(|rabbit| rabbit.tried()));
        let _ = timeout(FIRST_CONTACT, join(redis, rabbit)).await;

        let (router, admin_router) = gateway.routers();
        let admin_address = admin_listener.as_ref().map(TcpListener::local_addr).transpose()?;
        for (listener, router) in [(listener, router)].into_iter().chain(admin_listener.zip(admin_router)) {
            tasks.spawn(Stage::Listeners, &gateway, async |gateway, _| {
                gateway::serve(&gateway, listener, router).await
            });
        }
        Ok(Self { address, admin_address, gateway, tasks })
    }

    pub fn replica(&self) -> &ReplicaId {
        self.gateway.outbox.replica()
    }

    pub fn database_location(&self) -> &str {
        self.gateway.database.location()
    }

    /// Serves until `stop` resolves or a task fails, and then shuts down.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let outcome = tokio::select! {
            () = stop => Ok(()),
            failure = self.tasks.first_failure() => Err(failure),
            // No orderly shutdown: what is queued was numbered for a history that is gone.
            () = self.gateway.database.epoch_ends(self.gateway.push.epoch()) => {
                bail!("the database's epoch has changed, as it does in a restore; start the server again")
            }
        };
        let shutdown = self.gateway.settings.shutdown.clone();
        tracing::info!("shutting down");
        self.gateway.begin_draining();
        sleep(Duration::from_secs(shutdown.notice_seconds.into())).await;
        let finished = timeout(shutdown.deadline_seconds.get(), self.shut_down()).await;
        outcome.and(finished.context("the shutdown ran past `shutdown.deadline_seconds`").flatten())
    }

    async fn shut_down(mut self) -> Result<()> {
        self.gateway.close().await;
        let outcome = self.tasks.stop().await;
        if let Err(error) = self.gateway.outbox.leave().await {
            tracing::warn!(cause = error.cause(), "cannot release this replica's leases; they will run out");
        }
        self.gateway.database.close().await;
        self.gateway.admin.telemetry.flush().await;
        tracing::info!("stopped");
        outcome
    }
}

fn bind(address: SocketAddr, setting: &str) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // Lets a restarted server have its port back at once. On Windows it would let anyone take it.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(ACCEPT_BACKLOG)
    };
    listen().map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::AddrInUse => "stop the program that has that port, or choose another",
            ErrorKind::PermissionDenied => "choose a port above 1023",
            _ => "choose an address of this machine, or 0.0.0.0 for all,",
        };
        anyhow!("cannot listen on {address}: {error}; {advice} with {setting}")
    })
}
