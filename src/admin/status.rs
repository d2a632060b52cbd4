//! The state of the whole installation, as one replica sees it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::Serialize;
use utoipa::ToSchema;

use super::probes::{ServiceProbes, SessionProbes};
use crate::{
    cluster::{Registry, Replica, needs_redis},
    config::Settings,
    model::{Epoch, Error, Provider, ReplicaId, Result, Timestamp},
    outbox::{Backlog, Destination, JobReports, Queues},
    platform::{self, Dialect, LastLoss},
    search::{Progress, reindex_progress},
};

const LOSS_WARNS_FOR: Duration = Duration::from_secs(24 * 3600);

/// What could not be read is absent, never zero.
#[derive(Serialize, ToSchema)]
pub struct Status {
    version: &'static str,
    /// The replica that answered.
    replica: ReplicaId,
    epoch: Epoch,
    /// Features up to this level may be used. It rises when the last older replica has gone.
    feature_level: i64,
    /// Sessions on the replica that answered.
    connections: usize,
    /// Whether those sessions depend on the sweep for now, and so get their events late.
    degraded: bool,
    /// What is wrong with the way that the replicas and the database are set up, and a loss in the last day.
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_loss: Option<LastLoss>,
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
    /// The bucket, or the uploads' folder.
    files: Health,
    /// The identity provider, as of the last fetch of its keys.
    jwks: Health,
    /// A push provider, as of the last requests to it. Each is absent unless it is set up.
    #[serde(skip_serializing_if = "Option::is_none")]
    apns: Option<Health>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fcm: Option<Health>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expo: Option<Health>,
    #[serde(skip_serializing_if = "Option::is_none")]
    web: Option<Health>,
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
struct Health {
    state: HealthState,
    /// Why it is down.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum HealthState {
    Up,
    /// It cannot be reached, or cannot do the work that Tidings needs of it.
    Down,
    /// This replica is not set up to use it.
    Off,
}

impl Health {
    fn of<T>(answer: Option<&Result<T>>) -> Self {
        let (state, error) = match answer {
            Some(Ok(_)) => (HealthState::Up, None),
            Some(Err(error)) => (HealthState::Down, Some(error.cause())),
            None => (HealthState::Off, None),
        };
        Self { state, error }
    }
}

pub struct StatusReporter {
    pub settings: Arc<Settings>,
    pub epoch: Epoch,
    pub services: ServiceProbes,
    pub sessions: SessionProbes,
    pub registry: Arc<Registry>,
    pub jobs: JobReports,
}

impl StatusReporter {
    /// Returns a status even if every dependency is unavailable, because that is when it is needed most.
    pub async fn status(&self) -> Status {
        let (checks, replicas, outbox, erasures, reindex, last_loss) = tokio::join!(
            self.services.check_all(),
            self.registry.replicas(),
            self.jobs.backlogs(),
            self.services.identity.erasure_count(),
            reindex_progress(&self.services.database),
            platform::last_loss(&self.services.database),
        );
        // The database counts as up only if all three reads succeeded. So while it is up, an absent `reindex` or
        // `last_loss` means that there is none.
        let (replicas, reindex, last_loss) = match (reindex, last_loss) {
            (Ok(progress), Ok(loss)) => (replicas, progress, loss),
            (Err(error), _) | (_, Err(error)) => (Err(error), None, None),
        };
        let recent_loss =
            last_loss.as_ref().filter(|loss| Timestamp::now().since(loss.found_at) < LOSS_WARNS_FOR);
        let warnings = [
            recent_loss.map(LastLoss::to_string),
            self.services.database.durability_risk().filter(|_| !self.settings.database.accept_commit_loss),
            replicas.as_deref().ok().and_then(needs_redis).map(str::to_owned),
        ];
        let [apns, fcm, expo, web] =
            Provider::ALL.map(|provider| Some(Health::of(Some(checks.providers.get(&provider)?))));
        Status {
            version: env!("CARGO_PKG_VERSION"),
            replica: self.registry.id().clone(),
            epoch: self.epoch.clone(),
            connections: self.sessions.mailboxes.len(),
            degraded: self.sessions.health.is_degraded(),
            feature_level: self.registry.feature_level(),
            warnings: warnings.into_iter().flatten().collect(),
            last_loss,
            dependencies: Dependencies {
                database: DatabaseHealth {
                    kind: self.services.database.dialect(),
                    health: Health::of(Some(
                        &checks.database.and(replicas.as_ref().map(drop).map_err(Error::clone)),
                    )),
                },
                redis: Health::of(checks.redis.as_ref()),
                rabbitmq: BrokerHealth {
                    health: Health::of(checks.rabbitmq.as_ref()),
                    queues: checks.rabbitmq.and_then(Result::ok),
                },
                opensearch: Health::of(checks.opensearch.as_ref()),
                files: Health::of(Some(&checks.files)),
                jwks: Health::of(checks.jwks.as_ref()),
                apns,
                fcm,
                expo,
                web,
            },
            erasures: erasures.ok(),
            reindex,
            replicas: replicas.ok(),
            outbox: outbox.ok(),
        }
    }
}
