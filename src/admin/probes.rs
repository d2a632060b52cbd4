//! The dependencies that the status, the diagnostics and the gauges all inspect.

use std::sync::Arc;

use crate::{
    outbox::RabbitBus,
    platform::{Database, Redis},
    push::{DeliveryHealth, Mailboxes},
    search::OptionalIndex,
};

/// The services that this replica uses.
#[derive(Clone)]
pub struct ServiceProbes {
    pub database: Database,
    pub redis: Option<Redis>,
    pub rabbit: Option<Arc<RabbitBus>>,
    pub index: OptionalIndex,
}

/// This replica's sessions.
#[derive(Clone)]
pub struct SessionProbes {
    pub mailboxes: Arc<Mailboxes>,
    pub health: Arc<DeliveryHealth>,
}
