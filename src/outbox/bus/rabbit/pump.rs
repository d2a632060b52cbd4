//! The event loop of one broker connection. It publishes jobs and awaits their confirms, and receives deliveries and
//! acknowledges them.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use amqprs::{
    BasicProperties,
    channel::{
        BasicAckArguments, BasicConsumeArguments, BasicPublishArguments, BasicRejectArguments, Channel,
        ConsumerMessage,
    },
    connection::OpenConnectionArguments,
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{
    StreamExt,
    future::select_all,
    stream::{self, BoxStream, SelectAll},
};
use tokio::{
    sync::mpsc,
    time::{Instant, interval, timeout},
};

use super::{
    envelope,
    limits::{ANSWER_TIME_LIMIT, PREFETCH, unavailable},
    topology::{JOBS_EXCHANGE, Topology},
    wire::{BrokerConnection, BrokerEvent, connect},
};
use crate::{
    outbox::{
        bus::{Bus, memory::MemoryBus},
        destination::Destination,
        job::{Job, JobLease, JobResult},
        queue::ResultBatcher,
    },
    platform::fault_point,
    telemetry::{TraceParent, child_span, fail_if, metric},
};

/// The limit is long because declaring a new quorum queue waits for its leader election.
const CONNECT_TIME_LIMIT: Duration = Duration::from_secs(10);
const LOST: &str = "the connection was lost";
const UNCONFIRMED_MAX: usize = 256;
const CHECK_PAUSE: Duration = Duration::from_millis(100);

/// The jobs on their way to and from the broker. They outlive each connection.
pub struct BrokerBuffers {
    pub topology: Topology,
    /// The broker drops a job that has waited this long, because its result would come after its lease had expired.
    pub message_lifetime: Duration,
    pub outgoing: MemoryBus,
    pub incoming: MemoryBus,
}

pub struct Pump {
    wire: BrokerConnection,
    broker_events: mpsc::Receiver<BrokerEvent>,
    deliveries: SelectAll<BoxStream<'static, (Destination, ConsumerMessage)>>,
    /// Keyed by delivery tag, which counts this channel's publishes from 1.
    unconfirmed: BTreeMap<u64, Unconfirmed>,
    published: u64,
}

struct Unconfirmed {
    lease: JobLease,
    since: Instant,
    messages: usize,
    span: tracing::Span,
}

/// Acknowledges a delivery when its job is dropped.
struct PendingAck(u64, mpsc::Sender<u64>);

impl Drop for PendingAck {
    fn drop(&mut self) {
        // This fails only if the connection has gone, and then the tag is no longer valid anyway.
        let _ = self.1.try_send(self.0);
    }
}

impl Pump {
    pub async fn open(address: &OpenConnectionArguments, topology: &Topology) -> Result<Self> {
        let host = format!("{}:{}", address.get_host(), address.get_port());
        let (address, topology) = (address.clone(), topology.clone());
        let (signal, mut broker_events) = mpsc::channel(UNCONFIRMED_MAX);
        // The call runs in its own task, because amqprs can panic if a call is cancelled midway.
        let open =
            tokio::spawn(timeout(
                CONNECT_TIME_LIMIT,
                async move { connect(&address, &topology, signal).await },
            ));
        match open.await?.map_err(|_| anyhow!("no connection to {host} in {CONNECT_TIME_LIMIT:?}"))? {
            Ok(wire) => Ok(Self {
                wire,
                broker_events,
                deliveries: SelectAll::new(),
                unconfirmed: BTreeMap::new(),
                published: 0,
            }),
            // Prefer the broker's own error message, if it sent one, because it says more than the failed call does.
            Err(error) => match broker_events.try_recv() {
                Ok(BrokerEvent::Broken(cause)) => bail!(cause),
                // A wrong password shows up only as a closed connection.
                _ => bail!("cannot connect to {host}, or log in with that user, password and vhost: {error}"),
            },
        }
    }

    /// Checks that the broker accepts messages, by publishing one that is routed to no queue. It waits for the confirm
    /// for as long as the broker's heartbeats keep coming.
    pub async fn probe(&mut self) -> Result<()> {
        let nowhere = BasicPublishArguments::new(JOBS_EXCHANGE, "");
        self.published += 1;
        self.wire.jobs.basic_publish(BasicProperties::default(), b"{}".to_vec(), nowhere).await?;
        loop {
            match timeout(CHECK_PAUSE, self.broker_events.recv()).await {
                Ok(Some(BrokerEvent::Confirmed { .. })) => return Ok(()),
                Ok(Some(BrokerEvent::Broken(cause))) => bail!(cause),
                Ok(None) => bail!(LOST),
                Err(_) => self.check()?,
            }
        }
    }

    pub async fn consume(&mut self, topology: &Topology) -> Result<()> {
        for destination in Destination::INTERNAL {
            let consume = BasicConsumeArguments::new(&topology.queue(destination), "");
            let (_, mut messages) = self.wire.jobs.basic_consume_rx(consume).await?;
            let messages = stream::poll_fn(move |context| messages.poll_recv(context));
            self.deliveries.push(messages.map(move |message| (destination, message)).boxed());
        }
        Ok(())
    }

    pub fn query_channel(&self) -> Channel {
        self.wire.query_channel.clone()
    }

    /// Runs until the connection ends. Returns the cause, and the leases of the jobs that the broker has not confirmed.
    pub async fn run(
        mut self,
        buffers: &BrokerBuffers,
        results: &ResultBatcher,
    ) -> (anyhow::Error, Vec<JobLease>) {
        let Err(error) = self.pump(buffers, results).await;
        (error, self.unconfirmed.into_values().map(|job| job.lease).collect())
    }

    async fn pump(&mut self, buffers: &BrokerBuffers, results: &ResultBatcher) -> Result<Infallible> {
        let (finish, mut finished) = mpsc::channel(Destination::INTERNAL.len() * usize::from(PREFETCH));
        let mut checks = interval(CHECK_PAUSE);
        loop {
            let outgoing =
                select_all(Destination::INTERNAL.map(|destination| buffers.outgoing.receive(destination)));
            tokio::select! {
                // Handle confirms first, or one that has already arrived could be reported as late.
                biased;
                Some(signal) = self.broker_events.recv() => self.note(signal, results).await?,
                _ = checks.tick() => self.check()?,
                Some(tag) = finished.recv() => self.wire.jobs.basic_ack(BasicAckArguments::new(tag, false)).await?,
                delivery = self.deliveries.next() => {
                    let (destination, message) = delivery.context(LOST)?;
                    self.take(destination, message, &finish, buffers, results).await?;
                }
                (job, ..) = outgoing, if self.unconfirmed.len() < UNCONFIRMED_MAX => self.publish(job, buffers).await?,
            }
        }
    }

    async fn publish(&mut self, job: Job, buffers: &BrokerBuffers) -> Result<()> {
        let body = envelope::encode(&job);
        let queue = buffers.topology.queue(job.lease.destination);
        self.published += 1;
        let messages = job.new_messages();
        let span = child_span!("publish", job.trace);
        let headers = envelope::headers(TraceParent::of(&span).or(job.trace));
        self.unconfirmed
            .insert(self.published, Unconfirmed { lease: job.lease, since: Instant::now(), messages, span });
        let properties = BasicProperties::default()
            .with_headers(headers)
            .with_persistence(true)
            .with_content_type("application/json")
            .with_expiration(&buffers.message_lifetime.as_millis().min(u32::MAX.into()).to_string())
            .finish();
        let route = BasicPublishArguments::new(JOBS_EXCHANGE, &queue).mandatory(true).finish();
        fault_point!("broker.before_publish");
        Ok(self.wire.jobs.basic_publish(properties, body, route).await?)
    }

    async fn note(&mut self, signal: BrokerEvent, results: &ResultBatcher) -> Result<()> {
        let (tag, and_earlier, taken) = match signal {
            BrokerEvent::Confirmed { tag, and_earlier, taken } => (tag, and_earlier, taken),
            BrokerEvent::Broken(cause) => bail!(cause),
        };
        fault_point!("broker.before_confirm");
        let first = if and_earlier { 0 } else { tag };
        for (_, Unconfirmed { lease, messages, span, .. }) in
            self.unconfirmed.extract_if(first..=tag, |_, _| true)
        {
            metric::CONFIRMS.add(taken);
            metric::BROKER_CONFIRMED.add(if taken { messages } else { 0 });
            fail_if(&span, !taken);
            let refused = || JobResult::Released(unavailable("it refused the job".into()).cause());
            results.add(lease, if taken { JobResult::Published } else { refused() });
        }
        fault_point!("broker.after_confirm");
        Ok(())
    }

    fn check(&self) -> Result<()> {
        ensure!(self.wire.connection.is_open(), LOST);
        let late =
            self.unconfirmed.values().next().is_some_and(|job| job.since.elapsed() > ANSWER_TIME_LIMIT);
        ensure!(!late, "no confirm in {ANSWER_TIME_LIMIT:?}");
        Ok(())
    }

    async fn take(
        &mut self,
        destination: Destination,
        message: ConsumerMessage,
        finish: &mpsc::Sender<u64>,
        buffers: &BrokerBuffers,
        results: &ResultBatcher,
    ) -> Result<()> {
        let deliver = message.deliver.ok_or_else(|| anyhow!("a delivery has no tag"))?;
        let Some(job) = envelope::open(destination, &message.content.unwrap_or_default()) else {
            metric::DEAD_LETTERS.add(1);
            tracing::error!(queue = buffers.topology.dead_letters(), "set aside a message that is not a job");
            return Ok(self
                .wire
                .jobs
                .basic_reject(BasicRejectArguments::new(deliver.delivery_tag(), false))
                .await?);
        };
        let lease = job.lease.clone();
        let trace = message.basic_properties.as_ref().and_then(envelope::trace);
        let job = Job {
            trace,
            _broker_ack: Some(Box::new(PendingAck(deliver.delivery_tag(), finish.clone()))),
            ..job
        };
        if deliver.redelivered() {
            // Count this as a takeover instead of running it. Otherwise a job that crashes its worker would go from
            // replica to replica without being counted.
            results.add(lease, JobResult::Abandoned);
        } else if let Err(refusal) = buffers.incoming.offer(job) {
            results.add(lease, JobResult::Released(refusal.cause()));
        }
        Ok(())
    }
}
