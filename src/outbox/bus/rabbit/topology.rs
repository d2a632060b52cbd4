//! The exchanges and queues. Every new connection declares them again.

use amqprs::{
    FieldTable, FieldValue,
    channel::{Channel, ExchangeDeclareArguments, QueueBindArguments, QueueDeclareArguments},
    error::Error,
};

use crate::{model::Epoch, outbox::destination::Destination};

/// Routes by the name of the queue.
pub const JOBS_EXCHANGE: &str = "tidings.jobs";
/// Routes by the type of the event, to queues that other systems bind.
pub const FEED_EXCHANGE: &str = "tidings.events";
const DEAD_EXCHANGE: &str = "tidings.dead";
/// This is not a setting, because a queue's arguments cannot change once the queue exists.
const QUEUE_LENGTH_MAX: i32 = 10_000;

#[derive(Clone)]
pub struct Topology {
    /// The prefix contains the epoch, so that neither a restored database nor another installation receives these jobs.
    prefix: String,
}

impl Topology {
    pub fn new(epoch: &Epoch) -> Self {
        Self { prefix: format!("tidings.{epoch}") }
    }

    pub fn queue(&self, destination: Destination) -> String {
        format!("{}.{destination}", self.prefix)
    }

    pub fn dead_letters(&self) -> String {
        format!("{}.dead", self.prefix)
    }

    pub async fn declare(&self, channel: &Channel) -> Result<(), Error> {
        for (name, kind) in [(JOBS_EXCHANGE, "direct"), (DEAD_EXCHANGE, "headers"), (FEED_EXCHANGE, "topic")]
        {
            channel
                .exchange_declare(ExchangeDeclareArguments::new(name, kind).durable(true).finish())
                .await?;
        }
        let dead_letters = self.dead_letters();
        declare_queue(channel, &dead_letters, &[]).await?;
        for queue in Destination::INTERNAL.map(|destination| self.queue(destination)) {
            let policy = [("x-overflow", "reject-publish"), ("x-dead-letter-exchange", DEAD_EXCHANGE)];
            declare_queue(channel, &queue, &policy).await?;
            channel.queue_bind(QueueBindArguments::new(&queue, JOBS_EXCHANGE, &queue)).await?;
            // Bind only rejected messages. Expired jobs reach the dead-letter exchange too, but they can be dropped,
            // because they are claimed again when their leases expire.
            let rejected = table(&[
                ("x-match", "all-with-x"),
                ("x-first-death-reason", "rejected"),
                ("x-first-death-queue", &queue),
            ]);
            channel
                .queue_bind(
                    QueueBindArguments::new(&dead_letters, DEAD_EXCHANGE, "").arguments(rejected).finish(),
                )
                .await?;
        }
        Ok(())
    }
}

async fn declare_queue(channel: &Channel, name: &str, policy: &[(&str, &str)]) -> Result<(), Error> {
    let mut arguments = table(&[policy, &[("x-queue-type", "quorum")]].concat());
    arguments.insert(field("x-max-length"), FieldValue::I(QUEUE_LENGTH_MAX));
    channel
        .queue_declare(QueueDeclareArguments::durable_client_named(name).arguments(arguments).finish())
        .await?;
    Ok(())
}

fn table(fields: &[(&str, &str)]) -> FieldTable {
    let mut table = FieldTable::new();
    for &(name, value) in fields {
        table.insert(field(name), value.into());
    }
    table
}

fn field(name: &str) -> amqprs::FieldName {
    name.try_into().expect("our names are short")
}
