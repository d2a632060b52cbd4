//! One connection's life: publishes and awaits confirms, takes deliveries and acknowledges them.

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
    ANSWER_TIME_LIMIT, Bus, PREFETCH, RabbitBus, away, envelope,
    topology::{JOBS_EXCHANGE, Topology},
    wire::{Signal, Wire, connect},
};
use crate::{
    outbox::{
        Destination, Job,
        job::Lease,
        settler::{Report, Settler},
    },
    platform::fault_point,
    telemetry::{Span, metric},
};

/// Declaring a new quorum queue waits for its election.
const CONNECT_TIME_LIMIT: Duration = Duration::from_secs(10);
const LOST: &str = "the connection was lost";
const UNCONFIRMED_MAX: usize = 256;
const CHECK_PAUSE: Duration = Duration::from_millis(100);

pub struct Pump {
    wire: Wire,
    signals: mpsc::Receiver<Signal>,
    deliveries: SelectAll<BoxStream<'static, (Destination, ConsumerMessage)>>,
    /// By delivery tag, which counts this channel's publishes from 1.
    unconfirmed: BTreeMap<u64, Unconfirmed>,
    published: u64,
}

struct Unconfirmed {
    lease: Lease,
    since: Instant,
    messages: usize,
    span: Span,
}

/// Acknowledges a delivery when its job is dropped.
struct Receipt(u64, mpsc::Sender<u64>);

impl Drop for Receipt {
    fn drop(&mut self) {
        // It fails only if the connection has gone, and the tag with it.
        let _ = self.1.try_send(self.0);
    }
}

impl Pump {
    pub async fn open(address: &OpenConnectionArguments, topology: &Topology) -> Result<Self> {
        let host = format!("{}:{}", address.get_host(), address.get_port());
        let (address, topology) = (address.clone(), topology.clone());
        let (signal, mut signals) = mpsc::channel(UNCONFIRMED_MAX);
        // In a task of its own, since amqprs can panic if a call is dropped half way.
        let open =
            tokio::spawn(timeout(
                CONNECT_TIME_LIMIT,
                async move { connect(&address, &topology, signal).await },
            ));
        match open.await?.map_err(|_| anyhow!("no connection to {host} in {CONNECT_TIME_LIMIT:?}"))? {
            Ok(wire) => Ok(Self {
                wire,
                signals,
                deliveries: SelectAll::new(),
                unconfirmed: BTreeMap::new(),
                published: 0,
            }),
            // The broker's own words, if it had any, say more than the failed call does.
            Err(error) => match signals.try_recv() {
                Ok(Signal::Broken(cause)) => bail!(cause),
                // A wrong password only shows as a connection that is closed.
                _ => bail!("cannot connect to {host}, or log in with that user, password and vhost: {error}"),
            },
        }
    }

    /// Publishes to no queue, and waits for the confirm for as long as the broker's heartbeats come.
    pub async fn probe(&mut self) -> Result<()> {
        let nowhere = BasicPublishArguments::new(JOBS_EXCHANGE, "");
        self.published += 1;
        self.wire.jobs.basic_publish(BasicProperties::default(), b"{}".to_vec(), nowhere).await?;
        loop {
            match timeout(CHECK_PAUSE, self.signals.recv()).await {
                Ok(Some(Signal::Confirmed { .. })) => return Ok(()),
                Ok(Some(Signal::Broken(cause))) => bail!(cause),
                Ok(None) => bail!(LOST),
                Err(_) => self.check()?,
            }
        }
    }

    pub async fn consume(&mut self, topology: &Topology) -> Result<()> {
        for destination in Destination::OWN {
            let consume = BasicConsumeArguments::new(&topology.queue(destination), "");
            let (_, mut messages) = self.wire.jobs.basic_consume_rx(consume).await?;
            let messages = stream::poll_fn(move |context| messages.poll_recv(context));
            self.deliveries.push(messages.map(move |message| (destination, message)).boxed());
        }
        Ok(())
    }

    pub fn questions(&self) -> Channel {
        self.wire.questions.clone()
    }

    /// Returns why the connection ended, and the jobs that the broker may not have.
    pub async fn run(mut self, bus: &RabbitBus, settler: &Settler) -> (anyhow::Error, Vec<Lease>) {
        let Err(error) = self.pump(bus, settler).await;
        (error, self.unconfirmed.into_values().map(|job| job.lease).collect())
    }

    async fn pump(&mut self, bus: &RabbitBus, settler: &Settler) -> Result<Infallible> {
        let (finish, mut finished) = mpsc::channel(Destination::OWN.len() * usize::from(PREFETCH));
        let mut checks = interval(CHECK_PAUSE);
        loop {
            let outgoing = select_all(Destination::OWN.map(|destination| bus.outgoing.receive(destination)));
            tokio::select! {
                // Confirms first, or one that has come could be called late.
                biased;
                Some(signal) = self.signals.recv() => self.note(signal, settler).await?,
                _ = checks.tick() => self.check()?,
                Some(tag) = finished.recv() => self.wire.jobs.basic_ack(BasicAckArguments::new(tag, false)).await?,
                delivery = self.deliveries.next() => {
                    let (destination, message) = delivery.context(LOST)?;
                    self.take(destination, message, &finish, bus, settler).await?;
                }
                (job, ..) = outgoing, if self.unconfirmed.len() < UNCONFIRMED_MAX => self.publish(job, bus).await?,
            }
        }
    }

    async fn publish(&mut self, job: Job, bus: &RabbitBus) -> Result<()> {
        let (body, queue) = (envelope::seal(&job), bus.topology.queue(job.lease.destination));
        self.published += 1;
        let (messages, span) = (job.new_messages(), Span::child("publish", job.trace));
        let headers = envelope::headers(span.id().or(job.trace));
        self.unconfirmed
            .insert(self.published, Unconfirmed { lease: job.lease, since: Instant::now(), messages, span });
        let properties = BasicProperties::default()
            .with_headers(headers)
            .with_persistence(true)
            .with_content_type("application/json")
            .with_expiration(&bus.shelf_life.as_millis().min(u32::MAX.into()).to_string())
            .finish();
        let route = BasicPublishArguments::new(JOBS_EXCHANGE, &queue).mandatory(true).finish();
        fault_point!("broker.before_publish");
        Ok(self.wire.jobs.basic_publish(properties, body, route).await?)
    }

    async fn note(&mut self, signal: Signal, settler: &Settler) -> Result<()> {
        let (tag, and_earlier, taken) = match signal {
            Signal::Confirmed { tag, and_earlier, taken } => (tag, and_earlier, taken),
            Signal::Broken(cause) => bail!(cause),
        };
        fault_point!("broker.before_confirm");
        let first = if and_earlier { 0 } else { tag };
        for (_, Unconfirmed { lease, messages, mut span, .. }) in
            self.unconfirmed.extract_if(first..=tag, |_, _| true)
        {
            metric::CONFIRMS.add(taken);
            metric::BROKER_CONFIRMED.add(if taken { messages } else { 0 });
            span.fail_if(!taken);
            let refused = || Report::Released(away("it refused the job".into()).cause());
            settler.note(lease, if taken { Report::Published } else { refused() });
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
        bus: &RabbitBus,
        settler: &Settler,
    ) -> Result<()> {
        let deliver = message.deliver.ok_or_else(|| anyhow!("a delivery has no tag"))?;
        let Some(job) = envelope::open(destination, &message.content.unwrap_or_default()) else {
            metric::DEAD_LETTERS.add(1);
            tracing::error!(queue = bus.topology.dead_letters(), "set aside a message that is not a job");
            return Ok(self
                .wire
                .jobs
                .basic_reject(BasicRejectArguments::new(deliver.delivery_tag(), false))
                .await?);
        };
        let lease = job.lease.clone();
        let trace = message.basic_properties.as_ref().and_then(envelope::trace);
        let job =
            Job { trace, _receipt: Some(Box::new(Receipt(deliver.delivery_tag(), finish.clone()))), ..job };
        if deliver.redelivered() {
            // Run from here, a job that kills its worker would go on from replica to replica uncounted.
            settler.note(lease, Report::Abandoned);
        } else if let Err(refusal) = bus.incoming.offer(job) {
            settler.note(lease, Report::Released(refusal.cause()));
        }
        Ok(())
    }
}
