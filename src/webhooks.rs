//! Tells other systems what has happened: an app's endpoints by signed requests, and RabbitMQ by the feed.
//!
//! Each is a destination of the outbox, whose jobs hold only references. Events are read when they are sent, so text
//! that has been recalled since is never sent again.

mod endpoint;
mod feed;
mod retry;
mod signature;
mod source;
mod worker;

pub use endpoint::Endpoint;
pub use feed::FeedConsumer;
pub use retry::give_up_old_jobs;
pub use source::EventSource;
pub use worker::WebhookWorker;
