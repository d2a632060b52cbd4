//! An AMQP connection with its channels, and the notifications that the broker sends on them.

use amqprs::{
    Ack, BasicProperties, Cancel, CloseChannel, Nack, Return,
    callbacks::{ChannelCallback, DefaultConnectionCallback},
    channel::{BasicQosArguments, Channel, ConfirmSelectArguments},
    connection::{Connection, OpenConnectionArguments},
    error::Error,
};
use async_trait::async_trait;
use tokio::sync::mpsc;

use super::{limits::PREFETCH, topology::Topology};

/// When dropped, it closes the connection before the channels, which would otherwise each start a close handshake.
pub struct BrokerConnection {
    pub connection: Connection,
    /// This channel has publisher confirms enabled.
    pub jobs: Channel,
    pub query_channel: Channel,
}

impl Drop for BrokerConnection {
    fn drop(&mut self) {
        let connection = self.connection.clone();
        let channels = (self.jobs.clone(), self.query_channel.clone());
        // If the broker hangs, the heartbeat timeout ends this task.
        tokio::spawn(async move {
            let _ = connection.close().await;
            drop(channels);
        });
    }
}

pub enum BrokerEvent {
    Confirmed { tag: u64, and_earlier: bool, taken: bool },
    Broken(String),
}

pub async fn connect(
    address: &OpenConnectionArguments,
    topology: &Topology,
    signal: mpsc::Sender<BrokerEvent>,
) -> Result<BrokerConnection, Error> {
    let connection = Connection::open(address).await?;
    connection.register_callback(DefaultConnectionCallback).await?;
    let (jobs, query_channel) = (connection.open_channel(None).await?, connection.open_channel(None).await?);
    let wire = BrokerConnection { connection, jobs, query_channel };
    for channel in [&wire.jobs, &wire.query_channel] {
        channel.register_callback(ChannelListener(signal.clone())).await?;
    }
    topology.declare(&wire.jobs).await?;
    wire.jobs.confirm_select(ConfirmSelectArguments::new(false)).await?;
    // The prefetch limit also bounds amqprs's internal buffers.
    wire.jobs.basic_qos(BasicQosArguments::new(0, PREFETCH, false)).await?;
    Ok(wire)
}

/// Forwards confirms. Any sign that an exchange or queue has gone ends the connection, because the next connection
/// declares them again.
struct ChannelListener(mpsc::Sender<BrokerEvent>);

impl ChannelListener {
    async fn tell(&self, signal: BrokerEvent) {
        let _ = self.0.send(signal).await;
    }
}

#[async_trait]
impl ChannelCallback for ChannelListener {
    async fn close(&mut self, _: &Channel, close: CloseChannel) -> Result<(), Error> {
        self.tell(BrokerEvent::Broken(close.reply_text().clone())).await;
        Ok(())
    }

    async fn cancel(&mut self, _: &Channel, _: Cancel) -> Result<(), Error> {
        self.tell(BrokerEvent::Broken("a queue has gone".to_owned())).await;
        Ok(())
    }

    async fn flow(&mut self, _: &Channel, active: bool) -> Result<bool, Error> {
        Ok(active)
    }

    async fn publish_ack(&mut self, _: &Channel, ack: Ack) {
        self.tell(BrokerEvent::Confirmed {
            tag: ack.delivery_tag(),
            and_earlier: ack.mutiple(),
            taken: true,
        })
        .await;
    }

    async fn publish_nack(&mut self, _: &Channel, nack: Nack) {
        self.tell(BrokerEvent::Confirmed {
            tag: nack.delivery_tag(),
            and_earlier: nack.multiple(),
            taken: false,
        })
        .await;
    }

    /// A return arrives before the job's confirm and ends the connection, so that confirm is never counted.
    async fn publish_return(&mut self, _: &Channel, _: Return, _: BasicProperties, _: Vec<u8>) {
        self.tell(BrokerEvent::Broken("a job reached no queue".to_owned())).await;
    }
}
