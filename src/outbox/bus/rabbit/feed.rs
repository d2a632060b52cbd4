//! Publishes the feed of events for other systems. The feed has its own connection, so that those systems' queues
//! cannot slow down jobs.

use std::{collections::BTreeSet, time::Duration};

use amqprs::{BasicProperties, channel::BasicPublishArguments, connection::OpenConnectionArguments};
use anyhow::{Context, bail, ensure};
use tokio::{sync::mpsc, time::timeout};

use super::{
    topology::{FEED_EXCHANGE, Topology},
    wire::{BrokerConnection, BrokerEvent, connect},
};
use crate::model::{Error, Result};

const TIME_LIMIT: Duration = Duration::from_secs(4);
const UNCONFIRMED_MAX: usize = 256;

pub struct Publication {
    pub id: String,
    pub routing_key: String,
    pub json: String,
}

pub struct FeedConnection {
    wire: BrokerConnection,
    broker_events: mpsc::Receiver<BrokerEvent>,
    published: u64,
}

/// Keeps its connection between calls.
#[derive(Default)]
pub struct FeedPublisher(tokio::sync::Mutex<Option<FeedConnection>>);

impl FeedPublisher {
    pub async fn publish(
        &self,
        address: &OpenConnectionArguments,
        topology: &Topology,
        publications: Vec<Publication>,
    ) -> Result<()> {
        let mut idle = self.0.lock().await;
        let open = idle.take().filter(|publisher| publisher.wire.connection.is_open());
        let (address, topology) = (address.clone(), topology.clone());
        let publish = async move {
            let mut publisher = match open {
                Some(publisher) => publisher,
                None => FeedConnection::open(&address, &topology).await?,
            };
            for some in publications.chunks(UNCONFIRMED_MAX) {
                publisher.publish(some).await?;
            }
            anyhow::Ok(publisher)
        };
        // The call runs in its own task, because amqprs can panic if a call is cancelled midway.
        let published =
            async { tokio::spawn(timeout(TIME_LIMIT, publish)).await?.context("no confirm in time")? };
        *idle = Some(published.await.map_err(|error| Error::service_unavailable("RabbitMQ", error))?);
        Ok(())
    }
}

impl FeedConnection {
    async fn open(address: &OpenConnectionArguments, topology: &Topology) -> anyhow::Result<Self> {
        let (signal, broker_events) = mpsc::channel(UNCONFIRMED_MAX);
        Ok(Self { wire: connect(address, topology, signal).await?, broker_events, published: 0 })
    }

    async fn publish(&mut self, publications: &[Publication]) -> anyhow::Result<()> {
        let mut unconfirmed = BTreeSet::new();
        for Publication { id, routing_key, json } in publications {
            let properties = BasicProperties::default()
                .with_message_id(id)
                .with_persistence(true)
                .with_content_type("application/json")
                .finish();
            let route = BasicPublishArguments::new(FEED_EXCHANGE, routing_key);
            self.wire.jobs.basic_publish(properties, json.clone().into_bytes(), route).await?;
            self.published += 1;
            unconfirmed.insert(self.published);
        }
        while !unconfirmed.is_empty() {
            match self.broker_events.recv().await.context("the connection was lost")? {
                BrokerEvent::Confirmed { tag, and_earlier, taken } => {
                    ensure!(taken, "a queue that is bound to {FEED_EXCHANGE} refused an event");
                    unconfirmed.retain(|&other| other > tag || other < tag && !and_earlier);
                }
                BrokerEvent::Broken(cause) => bail!(cause),
            }
        }
        Ok(())
    }
}
