use axum::extract::State;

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
    gateway.database.ping().await.map(|()| "ok\n")
}
