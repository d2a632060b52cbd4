//! The write-ahead ledger: for each device, the events that are owed to it and not yet acknowledged.

#[cfg(test)]
mod contract;
mod memory;
mod redis;

use std::time::Duration;

use async_trait::async_trait;

pub use memory::MemoryLedger;
pub use redis::RedisLedger;

use crate::{
    config::Settings,
    model::{DeviceKey, EventRef, Result, UserSeq},
};

pub struct Recording {
    pub device: DeviceKey,
    /// The device's stored cursor if the caller knows it, else 0. The ledger is cleared to it first.
    pub cursor: UserSeq,
    pub entries: Vec<(UserSeq, EventRef)>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Owed {
    pub count: usize,
    /// Since the oldest entry was first recorded.
    pub oldest: Option<Duration>,
}

/// A ledger as it lies, whatever state it is in.
#[derive(Debug, Default, PartialEq)]
pub struct LedgerContents {
    pub mark: UserSeq,
    /// In order.
    pub entries: Vec<UserSeq>,
    /// Entries of which a part is missing.
    pub orphans: Vec<UserSeq>,
}

/// A device's ledger has a *mark*, the highest stored cursor that it has been told, and holds entries only
/// from just past the mark to one window past it. Recording anything else does nothing, so a fast ack or a
/// repeated job leaves no ghost, and the timeline covers what lies beyond.
///
/// Each call is atomic for one device and may be repeated. After an error it may or may not have happened.
/// A ledger that is not written to for its lifetime disappears, mark and all.
#[async_trait]
pub trait Ledger: Send + Sync {
    /// Returns the end of each device's window: its entries up to there are recorded or acknowledged.
    async fn record(&self, recordings: &[Recording]) -> Result<Vec<UserSeq>>;

    /// Call only with cursors that SQL has stored.
    async fn clear(&self, cursors: &[(DeviceKey, UserSeq)]) -> Result<()>;

    /// Clears to the stored `cursor`, mends what is damaged, and returns the last entry that is overdue.
    async fn reconcile(&self, device: DeviceKey, cursor: UserSeq) -> Result<Option<UserSeq>>;

    async fn owed(&self, device: DeviceKey) -> Result<Owed>;

    /// For each, whether the entry is there or its mark has passed it.
    async fn has_recorded(&self, entries: &[(DeviceKey, UserSeq)]) -> Result<Vec<bool>>;

    /// Each is read at one instant, and is neither mended nor renewed.
    async fn contents(&self, devices: &[DeviceKey]) -> Result<Vec<LedgerContents>>;

    async fn forget(&self, device: DeviceKey) -> Result<()>;
}

/// The numbers that every ledger works with.
#[derive(Clone, Copy)]
pub struct LedgerLimits {
    pub window: i64,
    /// An entry is overdue this long after it was first recorded.
    pub due_after: Duration,
    pub lifetime: Duration,
}

impl From<&Settings> for LedgerLimits {
    fn from(settings: &Settings) -> Self {
        Self {
            window: settings.limits.unacked_events.signed(),
            due_after: settings.push.resend_seconds.get(),
            lifetime: settings.push.ledger_seconds.get(),
        }
    }
}
