//! Sends events to other systems: to webhook endpoints as signed HTTP requests, and to RabbitMQ as the feed. Start at
//! [`WebhookWorker`] or [`FeedConsumer`].
//!
//! Each webhook and the feed is a destination of the outbox, whose jobs hold only references. Events are read when they
//! are sent, so a retry never sends text that has since been recalled.

mod endpoint;
mod feed;
mod retry;
mod source;
mod worker;

pub use endpoint::Endpoint;
pub use feed::FeedConsumer;
pub use retry::give_up_old_jobs;
pub use source::EventSource;
pub use worker::WebhookWorker;
