//! The [`Bus`] on RabbitMQ, which distributes new jobs among all the replicas that use it. Start at [`RabbitBus`].
//!
//! ```text
//! offer ─► outgoing ─► exchange ─► a queue for each destination ─► any replica's incoming ─► receive
//! ```
//!
//! A job stays leased to its publisher throughout, and a publisher confirm only extends that lease. So the broker may
//! lose its queues, and replicas with and without RabbitMQ may run side by side.
//!
//! The message carries the lease's owner and attempt, and the consumer records its result under those, so passing a job
//! on costs no commit. The broker drops a job that has waited for half a lease, because its result would come too late
//! to count.
//!
//! A job that the broker redelivers is not run, but returned to the table as a takeover. Otherwise a job that crashes
//! its worker would go from replica to replica without being counted.

mod address;
mod envelope;
mod feed;
mod limits;
mod pump;
mod topology;
mod wire;

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use amqprs::{
    channel::{Channel, QueueDeclareArguments},
    connection::OpenConnectionArguments,
};
use async_trait::async_trait;
use serde::Serialize;
use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

pub use feed::Publication;

use self::{
    feed::FeedPublisher,
    limits::{ANSWER_TIME_LIMIT, PREFETCH, unavailable},
    pump::{BrokerBuffers, Pump},
    topology::Topology,
};
use super::{Bus, memory::MemoryBus};
use crate::{
    config,
    model::{Epoch, Result},
    outbox::{
        destination::Destination,
        job::{Job, JobResult},
        queue::ResultBatcher,
    },
    telemetry::metric,
};

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

pub struct RabbitBus {
    address: OpenConnectionArguments,
    buffers: BrokerBuffers,
    link: watch::Sender<BrokerState>,
    feed: FeedPublisher,
}

enum BrokerState {
    Untried,
    /// Holds the channel for queue-depth queries. amqprs allows only one call at a time on it.
    Up(Arc<Mutex<Channel>>),
    Down(Arc<str>),
}

/// Messages in the broker that no consumer has.
#[derive(Serialize, ToSchema)]
pub struct Queues {
    pub ready: BTreeMap<Destination, usize>,
    /// What no consumer could decode.
    pub dead_letters: usize,
}

impl RabbitBus {
    /// Validates the URL. No connection is made before [`Bus::run`].
    pub fn new(url: &str, epoch: &Epoch, settings: &config::Outbox) -> anyhow::Result<Self> {
        Ok(Self {
            address: address::parse(url).map_err(|error| error.context("bad setting `amqp_url`"))?,
            buffers: BrokerBuffers {
                topology: Topology::new(epoch),
                message_lifetime: settings.lease_seconds.get() / 2,
                outgoing: MemoryBus::new(settings.queue.get()),
                incoming: MemoryBus::new(settings.queue.get().max(PREFETCH.into())),
            },
            link: watch::Sender::new(BrokerState::Untried),
            feed: FeedPublisher::default(),
        })
    }

    /// Resolves once the first attempt to connect has succeeded or failed.
    pub async fn tried(&self) {
        let _ = self.link.subscribe().wait_for(|link| !matches!(link, BrokerState::Untried)).await;
    }

    pub async fn queues(&self) -> Result<Queues> {
        let mut ready = BTreeMap::new();
        for destination in Destination::INTERNAL {
            ready.insert(destination, self.depth(self.buffers.topology.queue(destination)).await?);
        }
        Ok(Queues { ready, dead_letters: self.depth(self.buffers.topology.dead_letters()).await? })
    }

    /// Publishes events, and returns once the broker has confirmed them all. The broker drops an event that matches no
    /// queue's binding.
    pub async fn publish_to_feed(&self, publications: Vec<Publication>) -> Result<()> {
        // Do not connect while the broker is unavailable: under a resource alarm, every new connection would leak.
        self.check()?;
        self.feed.publish(&self.address, &self.buffers.topology, publications).await
    }

    async fn depth(&self, queue: String) -> Result<usize> {
        let channel = self.query_channel()?;
        // The call runs in its own task, because amqprs can panic if a call is cancelled midway.
        let ask = tokio::spawn(async move {
            channel
                .lock()
                .await
                .queue_declare(QueueDeclareArguments::new(&queue).passive(true).finish())
                .await
        });
        match timeout(ANSWER_TIME_LIMIT, ask).await {
            Ok(Ok(Ok(Some((_, ready, _))))) => Ok(ready as usize),
            _ => Err(unavailable("it did not tell the length of a queue".into())),
        }
    }

    fn query_channel(&self) -> Result<Arc<Mutex<Channel>>> {
        match &*self.link.borrow() {
            BrokerState::Up(channel) => Ok(channel.clone()),
            BrokerState::Down(cause) => Err(unavailable(cause.clone())),
            BrokerState::Untried => Err(unavailable("not connected yet".into())),
        }
    }

    async fn keep_connected(&self, results: &ResultBatcher) {
        loop {
            let (cause, unconfirmed) = match self.connect().await {
                Ok(pump) => {
                    tracing::info!("connected to RabbitMQ");
                    self.link.send_replace(BrokerState::Up(Arc::new(Mutex::new(pump.query_channel()))));
                    pump.run(&self.buffers, results).await
                }
                Err(error) => (error, Vec::new()),
            };
            let cause: Arc<str> = cause.to_string().into();
            self.set_down(cause.clone());

            let released = JobResult::Released(unavailable(cause).cause());
            unconfirmed.into_iter().for_each(|lease| results.add(lease, released.clone()));
            for destination in Destination::INTERNAL {
                while let Some(job) = self.buffers.outgoing.try_receive(destination).await {
                    results.add(job.lease, released.clone());
                }
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn connect(&self) -> anyhow::Result<Pump> {
        let mut pump = Pump::open(&self.address, &self.buffers.topology).await?;
        // Under a memory or disk alarm the broker stops reading from a connection, and does not even see it close. So
        // keep this connection and wait for the alarm to end, because every reconnect would leak one.
        {
            let mut probe = pin!(pump.probe());
            if let Ok(confirmed) = timeout(ANSWER_TIME_LIMIT, &mut probe).await {
                confirmed?;
            } else {
                self.set_down("it takes no messages, as under a memory or disk alarm".into());
                probe.await?;
            }
        }
        pump.consume(&self.buffers.topology).await?;
        Ok(pump)
    }

    fn set_down(&self, cause: Arc<str>) {
        metric::DEPENDENCY_FAILURES.add_to(["rabbitmq"], 1);
        let before = self.link.send_replace(BrokerState::Down(cause.clone()));
        if !matches!(before, BrokerState::Down(known) if known == cause) {
            tracing::warn!(%cause, "RabbitMQ is unavailable; jobs wait, and the sweep delivers");
        }
    }
}

#[async_trait]
impl Bus for RabbitBus {
    fn offer(&self, job: Job) -> Result<()> {
        self.check().and_then(|()| self.buffers.outgoing.offer(job))
    }

    fn check(&self) -> Result<()> {
        self.query_channel().map(drop)
    }

    fn keep(&self, job: Job) -> Result<()> {
        self.buffers.incoming.keep(job)
    }

    fn waiting(&self, destination: Destination) -> usize {
        self.buffers.incoming.waiting(destination)
    }

    async fn receive(&self, destination: Destination) -> Job {
        self.buffers.incoming.receive(destination).await
    }

    async fn try_receive(&self, destination: Destination) -> Option<Job> {
        self.buffers.incoming.try_receive(destination).await
    }

    async fn run(&self, results: &ResultBatcher, stop: &CancellationToken) {
        stop.run_until_cancelled(self.keep_connected(results)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::{Count, Seconds},
        outbox::bus::contract,
        platform::testing::service_url,
    };

    #[tokio::test]
    #[ignore = "needs RabbitMQ"]
    async fn it_keeps_the_contract() {
        let settings = config::Outbox {
            queue: Count::new(contract::CAPACITY as u32),
            lease_seconds: Seconds::new(120),
            ..Default::default()
        };
        contract::check(
            &RabbitBus::new(&service_url("TEST_AMQP_URL"), &Epoch::generate(), &settings).unwrap(),
        )
        .await;
    }
}
