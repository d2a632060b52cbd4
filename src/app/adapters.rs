//! Chooses between the built-in adapters and those for Redis, RabbitMQ and OpenSearch, without connecting to them.

use std::sync::Arc;

use anyhow::Result;

use crate::{
    config::Settings,
    model::{Epoch, ReplicaId},
    outbox::{Bus, MemoryBus, RabbitBus},
    platform::{Database, Redis},
    push::{Ledger, MemoryLedger, MemoryRoutes, RedisLedger, RedisRoutes, Routes},
    search::{DatabaseIndex, Index, OpenSearchIndex, OptionalIndex},
};

pub struct Adapters {
    pub redis: Option<Redis>,
    pub rabbit: Option<Arc<RabbitBus>>,
    pub bus: Arc<dyn Bus>,
    pub routes: Arc<dyn Routes>,
    pub ledger: Arc<dyn Ledger>,
    pub index: OptionalIndex,
}

impl Adapters {
    pub fn choose(
        settings: &Settings,
        database: &Database,
        replica: &ReplicaId,
        epoch: &Epoch,
    ) -> Result<Self> {
        let redis = settings.redis_url.as_ref().map(|url| Redis::new(url.expose(), epoch)).transpose()?;
        let rabbit =
            settings.amqp_url.as_ref().map(|url| RabbitBus::new(url.expose(), epoch, &settings.outbox));
        let rabbit = rabbit.transpose()?.map(Arc::new);
        let bus: Arc<dyn Bus> = match &rabbit {
            Some(rabbit) => rabbit.clone(),
            None => Arc::new(MemoryBus::new(settings.outbox.queue.get())),
        };
        let routes: Arc<dyn Routes> = match redis.clone() {
            Some(redis) => {
                Arc::new(RedisRoutes::new(redis, replica.clone(), settings.outbox.lease_seconds.get()))
            }
            None => Arc::new(MemoryRoutes::default()),
        };
        let ledger: Arc<dyn Ledger> = match redis.clone() {
            Some(redis) => Arc::new(RedisLedger::new(redis, settings.into())),
            None => Arc::new(MemoryLedger::new(settings.into())),
        };
        let index: Option<Arc<dyn Index>> = match &settings.opensearch_url {
            _ if !settings.search.enabled => None,
            Some(url) => Some(Arc::new(OpenSearchIndex::new(url.expose(), epoch, database.clone())?)),
            None => Some(Arc::new(DatabaseIndex(database.clone()))),
        };
        Ok(Self { redis, rabbit, bus, routes, ledger, index: OptionalIndex(index) })
    }
}
