//! A snapshot of one replica that is safe to attach to a bug report.
//!
//! It is built from numbers, flags and this program's own words. No text from elsewhere is let in, so there
//! is nothing to mask.

use std::time::Duration;

use futures_util::future::OptionFuture;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Admin;
use crate::{
    model::{Result, Timestamp},
    telemetry::{Trouble, Usage, recent_errors},
};

/// The probes run side by side, and whoever asks waits 2 s for them all.
const PROBE_TIME_LIMIT: Duration = Duration::from_millis(1500);

type Probed<T> = std::result::Result<T, Trouble>;

impl Admin {
    /// Answers in time whatever is away or hung.
    pub async fn diagnostics(&self) -> Value {
        let (database, replicas, outbox, queues, opensearch) = tokio::join!(
            probe(self.database.ping()),
            probe(self.outbox.replicas()),
            probe(self.outbox.backlogs()),
            OptionFuture::from(self.rabbit.as_ref().map(|rabbit| probe(rabbit.queues()))),
            probe(async { self.search.check().await.transpose() }),
        );
        let redis =
            self.redis.as_ref().map(|redis| redis.generation().map_err(|error| Trouble::of(&error.cause())));
        json!({
            "taken_at": Timestamp::now(),
            "version": env!("CARGO_PKG_VERSION"),
            "process": {
                "replica": self.outbox.replica(),
                "started_at": self.started_at,
                "platform": format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
                "usage": reading(Usage::read().ok_or(Trouble::Other)),
                "connections": self.push.sessions(),
                "degraded": self.push.is_degraded(),
            },
            "replicas": reading(replicas),
            "database": self.database.dialect(),
            "dependencies": {
                "database": health(Some(&database)),
                "redis": health(redis.as_ref()),
                "rabbitmq": health(queues.as_ref()),
                "opensearch": health(opensearch.transpose().as_ref()),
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
    let answer = timeout(PROBE_TIME_LIMIT, read).await.map_err(|_| Trouble::TimedOut)?;
    answer.map_err(|error| Trouble::of(&error.cause()))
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

/// Every secret, address and path is text, so none is left.
fn numbers_and_flags(settings: Value) -> Option<Value> {
    match settings {
        Value::Number(_) | Value::Bool(_) => Some(settings),
        Value::Object(table) => Some(
            table.into_iter().filter_map(|(name, value)| Some((name, numbers_and_flags(value)?))).collect(),
        ),
        _ => None,
    }
}
