//! The liveness and readiness probes.

use std::sync::Arc;

use axum::extract::State;

use crate::{gateway::lifecycle::Lifecycle, model::Result};

/// Whether the process is alive.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, body = str)))]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether to send this replica traffic: its database answers, and it is not draining.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = 200, body = str)))]
pub async fn readyz(State(lifecycle): State<Arc<Lifecycle>>) -> Result<&'static str> {
    lifecycle.check_ready().await.map(|()| "ok\n")
}
