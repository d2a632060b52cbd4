//! The bus on RabbitMQ, which shares new jobs out among all the replicas that use it.
//!
//! ```text
//! offer ─► outgoing ─► exchange ─► a queue for each destination ─► any replica's incoming ─► receive
//! ```
//!
//! The job stays leased to its publisher all the way, and a confirm only extends that lease. So the broker
//! may come back empty, and replicas with and without it may run side by side.

mod address;
mod envelope;
mod feed;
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

use self::{pump::Pump, topology::Topology};
use super::{Bus, Destination, Job, MemoryBus, Settler};
use crate::{
    config,
    model::{Epoch, Error, Result},
    outbox::settler::Report,
    telemetry::metric,
};

/// Jobs of one destination that the broker gives a replica ahead of its worker.
const PREFETCH: u16 = 16;
/// For a confirm or any other answer. Past it the connection is given up.
const ANSWER_TIME_LIMIT: Duration = Duration::from_secs(2);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

pub struct RabbitBus {
    address: OpenConnectionArguments,
    topology: Topology,
    /// The broker drops a job that has waited this long, since its result would come after its lease.
    shelf_life: Duration,
    outgoing: MemoryBus,
    incoming: MemoryBus,
    link: watch::Sender<Link>,
    feed: Mutex<Option<feed::Publisher>>,
}

enum Link {
    Untried,
    /// With a channel for questions, which amqprs can take only one at a time.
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
    /// Checks the URL. Nothing is contacted before [`Bus::run`].
    pub fn new(url: &str, epoch: &Epoch, settings: &config::Outbox) -> anyhow::Result<Self> {
        Ok(Self {
            address: address::parse(url).map_err(|error| error.context("bad setting `amqp_url`"))?,
            topology: Topology::new(epoch),
            shelf_life: settings.lease_seconds.get() / 2,
            outgoing: MemoryBus::new(settings.queue.get()),
            incoming: MemoryBus::new(settings.queue.get().max(PREFETCH.into())),
            link: watch::Sender::new(Link::Untried),
            feed: Mutex::default(),
        })
    }

    /// Resolves once the first attempt to connect has ended, either way.
    pub async fn tried(&self) {
        let _ = self.link.subscribe().wait_for(|link| !matches!(link, Link::Untried)).await;
    }

    pub async fn queues(&self) -> Result<Queues> {
        let mut ready = BTreeMap::new();
        for destination in Destination::OWN {
            ready.insert(destination, self.depth(self.topology.queue(destination)).await?);
        }
        Ok(Queues { ready, dead_letters: self.depth(self.topology.dead_letters()).await? })
    }

    async fn depth(&self, queue: String) -> Result<usize> {
        let channel = self.questions()?;
        // In a task of its own, since amqprs can panic if a call is dropped half way.
        let ask = tokio::spawn(async move {
            channel
                .lock()
                .await
                .queue_declare(QueueDeclareArguments::new(&queue).passive(true).finish())
                .await
        });
        match timeout(ANSWER_TIME_LIMIT, ask).await {
            Ok(Ok(Ok(Some((_, ready, _))))) => Ok(ready as usize),
            _ => Err(away("it did not tell the length of a queue".into())),
        }
    }

    fn questions(&self) -> Result<Arc<Mutex<Channel>>> {
        match &*self.link.borrow() {
            Link::Up(channel) => Ok(channel.clone()),
            Link::Down(cause) => Err(away(cause.clone())),
            Link::Untried => Err(away("not connected yet".into())),
        }
    }

    async fn keep_connected(&self, settler: &Settler) {
        loop {
            let (cause, unconfirmed) = match self.connect().await {
                Ok(pump) => {
                    tracing::info!("connected to RabbitMQ");
                    self.link.send_replace(Link::Up(Arc::new(Mutex::new(pump.questions()))));
                    pump.run(self, settler).await
                }
                Err(error) => (error, Vec::new()),
            };
            let cause: Arc<str> = cause.to_string().into();
            self.set_down(cause.clone());

            let released = Report::Released(away(cause).cause());
            unconfirmed.into_iter().for_each(|lease| settler.note(lease, released.clone()));
            for destination in Destination::OWN {
                while let Some(job) = self.outgoing.try_receive(destination).await {
                    settler.note(job.lease, released.clone());
                }
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn connect(&self) -> anyhow::Result<Pump> {
        let mut pump = Pump::open(&self.address, &self.topology).await?;
        // Under an alarm the broker reads nothing more, not even a close. So this connection waits it out,
        // where each new one would be left behind.
        {
            let mut probe = pin!(pump.probe());
            if let Ok(confirmed) = timeout(ANSWER_TIME_LIMIT, &mut probe).await {
                confirmed?;
            } else {
                self.set_down("it takes no messages, as under a memory or disk alarm".into());
                probe.await?;
            }
        }
        pump.consume(&self.topology).await?;
        Ok(pump)
    }

    fn set_down(&self, cause: Arc<str>) {
        metric::DEPENDENCY_FAILURES.add_to(["rabbitmq"], 1);
        let before = self.link.send_replace(Link::Down(cause.clone()));
        if !matches!(before, Link::Down(known) if known == cause) {
            tracing::warn!(%cause, "RabbitMQ is away; jobs wait, and the sweep delivers");
        }
    }
}

fn away(cause: Arc<str>) -> Error {
    Error::Away { service: "RabbitMQ", cause }
}

#[async_trait]
impl Bus for RabbitBus {
    fn offer(&self, job: Job) -> Result<()> {
        self.check().and_then(|()| self.outgoing.offer(job))
    }

    fn check(&self) -> Result<()> {
        self.questions().map(drop)
    }

    fn keep(&self, job: Job) -> Result<()> {
        self.incoming.keep(job)
    }

    fn waiting(&self, destination: Destination) -> usize {
        self.incoming.waiting(destination)
    }

    async fn receive(&self, destination: Destination) -> Job {
        self.incoming.receive(destination).await
    }

    async fn try_receive(&self, destination: Destination) -> Option<Job> {
        self.incoming.try_receive(destination).await
    }

    async fn run(&self, settler: &Settler, stop: &CancellationToken) {
        stop.run_until_cancelled(self.keep_connected(settler)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::{super::contract, *};
    use crate::{config::Count, platform::testing::service_url};

    #[tokio::test]
    #[ignore = "needs RabbitMQ"]
    async fn it_keeps_the_contract() {
        let settings = config::Outbox {
            queue: Count::new(contract::CAPACITY as u32),
            lease_seconds: config::Seconds::new(120),
            ..Default::default()
        };
        contract::check(
            &RabbitBus::new(&service_url("TEST_AMQP_URL"), &Epoch::generate(), &settings).unwrap(),
        )
        .await;
    }
}
