//! The gateway's readiness check and graceful shutdown.

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    model::{Error, Result},
    platform::Database,
};

/// How long a request or a WebSocket gets to finish at shutdown. It is long enough for a send to be answered.
pub const FINISH_TIME_LIMIT: Duration = Duration::from_secs(5);

pub struct Lifecycle {
    database: Database,
    /// When the last database ping for `/readyz` finished, and its result.
    last_ping: tokio::sync::Mutex<Option<(Instant, Result<()>)>>,
    /// Every connection's task.
    pub(super) connections: TaskTracker,
    draining: CancellationToken,
    pub(super) closing: CancellationToken,
}

impl Lifecycle {
    pub fn new(database: Database) -> Self {
        let [draining, closing] = [(); 2].map(|()| CancellationToken::new());
        Self { database, last_ping: Default::default(), connections: TaskTracker::new(), draining, closing }
    }

    pub async fn check_ready(&self) -> Result<()> {
        if self.draining.is_cancelled() {
            return Err(Error::Unavailable("this replica is shutting down"));
        }
        // `/readyz` is unauthenticated, so concurrent requests share one database ping.
        let asked_at = Instant::now();
        let mut last = self.last_ping.lock().await;
        let outcome = match last.take().filter(|(ended_at, _)| *ended_at > asked_at) {
            Some(shared) => shared,
            None => {
                let outcome = self.database.ping().await;
                (Instant::now(), outcome)
            }
        };
        last.insert(outcome).1.clone()
    }

    /// Makes the readiness check fail, while requests are still served.
    pub fn begin_draining(&self) {
        self.draining.cancel();
    }

    /// Stops accepting connections, and closes each WebSocket with code 1012.
    pub fn begin_closing(&self) {
        self.closing.cancel();
    }

    /// Calls [`Lifecycle::begin_closing`], and waits for in-flight requests.
    pub async fn close(&self) {
        self.begin_closing();
        self.connections.close();
        self.connections.wait().await;
    }
}
