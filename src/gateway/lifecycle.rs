//! Readiness, and the order in which the gateway stops.

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    model::{Error, Result},
    platform::Database,
};

/// At shutdown, a request or a socket gets this long to finish. A send is answered within it.
pub const FINISH_TIME_LIMIT: Duration = Duration::from_secs(5);

pub struct Lifecycle {
    database: Database,
    /// When `/readyz` last heard from the database, and what it heard.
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
        // Anyone may ask, so those who ask at the same time share one look at the database.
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

    /// Fails readiness, and goes on serving.
    pub fn begin_draining(&self) {
        self.draining.cancel();
    }

    /// Stops accepting, and closes each socket with 1012.
    pub fn begin_closing(&self) {
        self.closing.cancel();
    }

    /// Does what [`Lifecycle::begin_closing`] does, and waits for the requests under way.
    pub async fn close(&self) {
        self.begin_closing();
        self.connections.close();
        self.connections.wait().await;
    }
}
