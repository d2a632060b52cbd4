//! The consumer of `feed` jobs. Unlike a webhook's endpoint, RabbitMQ is a dependency of Tidings itself, so its outage
//! never makes a job dead.

use std::sync::Arc;

use async_trait::async_trait;

use super::source::{EventSource, OutgoingEvent};
use crate::{
    model::Result,
    outbox::{Consumer, Job, Outcome, Publication, RabbitBus},
};

pub struct FeedConsumer {
    pub source: Arc<EventSource>,
    pub rabbit: Arc<RabbitBus>,
}

impl FeedConsumer {
    async fn publish(&self, job: &Job) -> Result<Outcome> {
        let (items, faulty) = self.source.load(&job.events).await?;
        let publication =
            |OutgoingEvent { id, kind, json }| Publication { id: id.to_string(), routing_key: kind, json };
        self.rabbit.publish_to_feed(items.into_iter().map(publication).collect()).await?;
        let rejected = Vec::from_iter(faulty.into_iter().map(|(event, error)| (event, error.cause())));
        Ok(if rejected.is_empty() { Outcome::Done } else { Outcome::Rejected(rejected) })
    }
}

#[async_trait]
impl Consumer for FeedConsumer {
    async fn consume(&self, job: &Job) -> Outcome {
        self.publish(job).await.unwrap_or_else(Outcome::from)
    }
}
