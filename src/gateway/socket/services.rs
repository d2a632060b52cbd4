//! The services that a WebSocket connection uses.

use std::sync::Arc;

use crate::{
    config::Settings,
    gateway::{
        lifecycle::Lifecycle,
        limits::{Capacity, RateLimits},
    },
    identity::Identity,
    inbox::ReadMarks,
    messages::Sender,
    presence::{PresenceTracker, Signals},
    push::Connector,
};

pub struct SocketServices {
    pub settings: Arc<Settings>,
    pub lifecycle: Arc<Lifecycle>,
    pub rates: Arc<RateLimits>,
    pub capacity: Arc<Capacity>,
    pub identity: Arc<Identity>,
    pub connector: Connector,
    pub sender: Arc<Sender>,
    pub read_marks: Arc<ReadMarks>,
    pub signals: Arc<Signals>,
    pub presence: Arc<PresenceTracker>,
}
