//! The state that lasts for the whole process, across in-process restarts of its replica.

use std::sync::Arc;

use super::listener::Listener;
use crate::{config::Settings, telemetry::Telemetry};

pub struct Process {
    pub settings: Arc<Settings>,
    pub telemetry: Arc<Telemetry>,
    pub listener: Listener,
    pub admin_listener: Option<Listener>,
}
