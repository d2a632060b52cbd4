//! The state of the whole installation, as one replica sees it.

use std::collections::BTreeMap;

use futures_util::future::OptionFuture;
use serde::Serialize;
use utoipa::ToSchema;

use super::Admin;
use crate::{
    model::{Epoch, ReplicaId, Result},
    outbox::{Backlog, Destination, Queues, Replica, needs_redis},
    platform::Dialect,
    search::Progress,
};

/// What could not be read is absent, never zero.
#[derive(Serialize, ToSchema)]
pub struct Status {
    version: &'static str,
    /// The replica that answered.
    replica: ReplicaId,
    epoch: Epoch,
    /// Sessions on the replica that answered.
    connections: usize,
    /// Whether those sessions depend on the sweep for now, and so get their events late.
    degraded: bool,
    /// What is wrong with the way that the replicas are set up.
    warnings: Vec<&'static str>,
    dependencies: Dependencies,
    #[serde(skip_serializing_if = "Option::is_none")]
    replicas: Option<Vec<Replica>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outbox: Option<BTreeMap<Destination, Backlog>>,
    /// Users whose erasure has begun and not finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    erasures: Option<i64>,
    /// While one is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    reindex: Option<Progress>,
}

#[derive(Serialize, ToSchema)]
struct Dependencies {
    database: DatabaseHealth,
    redis: Health,
    rabbitmq: BrokerHealth,
    opensearch: Health,
}

#[derive(Serialize, ToSchema)]
struct DatabaseHealth {
    kind: Dialect,
    #[serde(flatten)]
    health: Health,
}

#[derive(Serialize, ToSchema)]
struct BrokerHealth {
    #[serde(flatten)]
    health: Health,
    #[serde(skip_serializing_if = "Option::is_none")]
    queues: Option<Queues>,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
enum Health {
    Up,
    Down {
        error: String,
    },
    /// This replica is not set up to use it.
    Off,
}

impl Health {
    fn of<T>(answer: Option<&Result<T>>) -> Self {
        match answer {
            Some(Ok(_)) => Self::Up,
            Some(Err(error)) => Self::Down { error: error.cause() },
            None => Self::Off,
        }
    }
}

impl Admin {
    /// Answers with every dependency away: that is when it is needed most.
    pub async fn status(&self) -> Status {
        let queues = OptionFuture::from(self.rabbit.as_ref().map(|rabbit| rabbit.queues()));
        let (replicas, outbox, erasures, reindex, queues, opensearch) = tokio::join!(
            self.outbox.replicas(),
            self.outbox.backlogs(),
            self.identity.erasure_count(),
            self.search.reindex_progress(),
            queues,
            self.search.check()
        );
        // The database counts as up only if both were read, so that no `reindex` then means that none is under way.
        let (replicas, reindex) = match reindex {
            Ok(progress) => (replicas, progress),
            Err(error) => (Err(error), None),
        };
        Status {
            version: env!("CARGO_PKG_VERSION"),
            replica: self.outbox.replica().clone(),
            epoch: self.push.epoch().clone(),
            connections: self.push.sessions(),
            degraded: self.push.is_degraded(),
            warnings: replicas.as_deref().ok().and_then(needs_redis).into_iter().collect(),
            dependencies: Dependencies {
                database: DatabaseHealth {
                    kind: self.database.dialect(),
                    health: Health::of(Some(&replicas)),
                },
                redis: Health::of(self.redis.as_ref().map(|redis| redis.generation()).as_ref()),
                rabbitmq: BrokerHealth {
                    health: Health::of(queues.as_ref()),
                    queues: queues.and_then(Result::ok),
                },
                opensearch: Health::of(opensearch.as_ref()),
            },
            erasures: erasures.ok(),
            reindex,
            replicas: replicas.ok(),
            outbox: outbox.ok(),
        }
    }
}
