//! A snapshot of one replica that is safe to attach to a bug report.
//!
//! It contains only numbers, flags and text that this program generates. No external text is included, so there is
//! nothing to redact.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::probes::{ServiceProbes, SessionProbes};
use crate::{
    cluster::Registry,
    config::Settings,
    model::{Result, Timestamp},
    outbox::JobReports,
    telemetry::{FailureCategory, Telemetry, Usage, recent_errors},
};

/// The probes run concurrently, and must finish within the 2 s that the caller waits.
const PROBE_TIME_LIMIT: Duration = Duration::from_millis(1500);

type Probed<T> = std::result::Result<T, FailureCategory>;

pub struct Diagnostics {
    pub started_at: Timestamp,
    pub settings: Arc<Settings>,
    pub telemetry: Arc<Telemetry>,
    pub services: ServiceProbes,
    pub sessions: SessionProbes,
    pub registry: Arc<Registry>,
    pub jobs: JobReports,
}

impl Diagnostics {
    /// Returns the snapshot in time even if a dependency is unavailable or hangs.
    pub async fn diagnostics(&self) -> Value {
        let (database, replicas, outbox, queues, opensearch, redis, files, jwks) = tokio::join!(
            probe(self.services.check_database()),
            probe(self.registry.replicas()),
            probe(self.jobs.backlogs()),
            OptionFuture::from(self.services.rabbit.as_ref().map(|rabbit| probe(rabbit.queues()))),
            probe(async { self.services.index.check().await.transpose() }),
            OptionFuture::from(self.services.redis.as_ref().map(|redis| probe(redis.check()))),
            probe(self.services.files.check()),
            OptionFuture::from(
                self.services.identity.provider_health().map(|health| probe(async { health }))
            ),
        );
        let mut outbox = outbox;
        // An error's text can quote an address or an id of the app's.
        outbox.iter_mut().flatten().for_each(|(_, backlog)| backlog.last_error = None);
        json!({
            "taken_at": Timestamp::now(),
            "version": env!("CARGO_PKG_VERSION"),
            "process": {
                "replica": self.registry.id(),
                "started_at": self.started_at,
                "platform": format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
                "usage": reading(Usage::read().ok_or(FailureCategory::Other)),
                "connections": self.sessions.mailboxes.len(),
                "degraded": self.sessions.health.is_degraded(),
            },
            "replicas": reading(replicas),
            "database": self.services.database.dialect(),
            "dependencies": {
                "database": health(Some(&database)),
                "redis": health(redis.as_ref()),
                "rabbitmq": health(queues.as_ref()),
                "opensearch": health(opensearch.transpose().as_ref()),
                "files": health(Some(&files)),
                "jwks": health(jwks.as_ref()),
            },
            "outbox": reading(outbox),
            "queues": queues.map(reading),
            "errors": recent_errors(),
            "metrics": self.telemetry.values(),
            "settings": numbers_and_flags(json!(*self.settings)),
        })
    }
}

async fn probe<T>(read: impl Future<Output = Result<T>>) -> Probed<T> {
    let answer = timeout(PROBE_TIME_LIMIT, read).await.map_err(|_| FailureCategory::TimedOut)?;
    answer.map_err(|error| FailureCategory::of(&error.cause()))
}

fn reading(probed: Probed<impl Serialize>) -> Value {
    probed.map_or_else(|trouble| json!({"unreadable": trouble}), |value| json!(value))
}

fn health<T>(probed: Option<&Probed<T>>) -> Value {
    match probed {
        Some(Ok(_)) => json!({"state": "up"}),
        Some(Err(trouble)) => json!({"state": "down", "trouble": trouble}),
        None => json!({"state": "off"}),
    }
}

/// Keeps only the numeric and boolean settings. That removes every secret, address and path, which are all strings.
fn numbers_and_flags(settings: Value) -> Option<Value> {
    match settings {
        Value::Number(_) | Value::Bool(_) => Some(settings),
        Value::Object(table) => Some(
            table.into_iter().filter_map(|(name, value)| Some((name, numbers_and_flags(value)?))).collect(),
        ),
        _ => None,
    }
}
