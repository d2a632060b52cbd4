//! Tidings: a self-hosted chat backend that never loses an acknowledged message.
//!
//! The product is the `tidings` binary and its HTTP and WebSocket API. `docs/architecture.md` gives an overview. The
//! modules below are listed from the top layer down, and each uses only those that come after it.

mod cli;

mod app;
mod bench;
mod importer;

mod client;
mod gateway;

mod admin;
mod transfer;

mod notifications;
mod webhooks;

mod inbox;

mod presence;
mod retention;

mod moderation;
mod push;
mod search;

mod messages;

mod files;

mod membership;

mod journal;

mod identity;
mod outbox;

mod actions;
mod before_write;
mod cluster;

mod platform;

mod schema;

mod model;
mod telemetry;

mod config;
mod text;
mod trust;

pub use cli::main;
