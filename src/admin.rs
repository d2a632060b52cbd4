//! What an operator or an app asks that spans modules. Only an export shows message content.

mod audit;
mod diagnostics;
mod erasure;
mod export;
mod gauges;
mod pruning;
mod replay;
mod status;
mod trace;

use std::sync::Arc;

pub use audit::{Audit, AuditQuery};
pub use replay::{Discard, Replay, Replayed};
pub use status::Status;
pub use trace::{MessageQuery, Trace, TraceQuery};

use crate::{
    config::Settings,
    files::Files,
    identity::{Accounts, Identity},
    journal::Journal,
    membership::Membership,
    messages::Messages,
    model::{Cursor, Limit, Page, Result, Timestamp, UserId},
    outbox::{Outbox, RabbitBus},
    platform::{Database, Redis},
    push::{DeviceReport, Push},
    search::Search,
    telemetry::Telemetry,
};

pub struct Admin {
    pub started_at: Timestamp,
    pub settings: Arc<Settings>,
    pub telemetry: Arc<Telemetry>,
    pub database: Database,
    pub redis: Option<Redis>,
    pub rabbit: Option<Arc<RabbitBus>>,
    pub identity: Arc<Identity>,
    pub accounts: Arc<Accounts>,
    pub files: Arc<Files>,
    pub messages: Arc<Messages>,
    pub outbox: Arc<Outbox>,
    pub journal: Arc<Journal>,
    pub membership: Arc<Membership>,
    pub push: Arc<Push>,
    pub search: Arc<Search>,
}

impl Admin {
    pub async fn devices(
        &self,
        user: UserId,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<DeviceReport>> {
        self.push.devices(self.identity.get(user).await?.key, cursor, limit).await
    }
}
