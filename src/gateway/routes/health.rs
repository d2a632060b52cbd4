use axum::extract::State;
use futures_util::FutureExt;
use tokio::time::Instant;

use crate::{
    gateway::Shared,
    model::{Error, Result},
};

/// Whether the process is alive.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, body = str)))]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether to send this replica traffic: its database answers, and it is not draining.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = 200, body = str)))]
pub async fn readyz(State(gateway): State<Shared>) -> Result<&'static str> {
    if gateway.draining.is_cancelled() {
        return Err(Error::Unavailable("this replica is shutting down"));
    }
    // Anyone may ask, so those who ask at the same time share one look at the database.
    let (asked_at, mut last) = (Instant::now(), gateway.last_ping.lock().await);
    let outcome = match last.take().filter(|(ended_at, _)| *ended_at > asked_at) {
        Some(shared) => shared,
        None => gateway.database.ping().map(|outcome| (Instant::now(), outcome)).await,
    };
    last.insert(outcome).1.clone().map(|()| "ok\n")
}
