//! The write-ahead ledger: for each device, the events that have been routed or sent to it and not yet acknowledged.
//! Start at [`Ledger`].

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
    /// The device's stored cursor if the caller knows it, and otherwise 0. The ledger is first cleared up to it.
    pub cursor: UserSeq,
    pub entries: Vec<(UserSeq, EventRef)>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Owed {
    pub count: usize,
    /// The time since the oldest entry was first recorded.
    pub oldest: Option<Duration>,
}

/// The raw contents of a ledger, including any damage.
#[derive(Debug, Default, PartialEq)]
pub struct LedgerContents {
    pub mark: UserSeq,
    /// The complete entries, in ascending order.
    pub entries: Vec<UserSeq>,
    /// Entries that are in only one of the ledger's two Redis keys.
    pub orphans: Vec<UserSeq>,
}

/// A device's ledger has a *mark*, which is the highest stored cursor that it has been given. It only holds entries in
/// `(mark, mark + window]`, and ignores attempts to record any others. A fast ack or a repeated job therefore leaves no
/// stale entry behind. Events beyond the window are read from the timeline later.
///
/// Each call is atomic for one device, and idempotent. A call that returns an error may still have taken effect. A
/// ledger that is not written to for its lifetime expires, together with its mark.
#[async_trait]
pub trait Ledger: Send + Sync {
    /// Records entries, and returns the end of each device's window. The given entries up to that point are now either
    /// recorded or already acknowledged.
    async fn record(&self, recordings: &[Recording]) -> Result<Vec<UserSeq>>;

    /// Removes each device's entries up to its cursor. The cursors must already be stored in SQL.
    async fn clear(&self, cursors: &[(DeviceKey, UserSeq)]) -> Result<()>;

    /// Clears the ledger up to the stored `cursor`, repairs any damage, and returns the last overdue entry.
    async fn reconcile(&self, device: DeviceKey, cursor: UserSeq) -> Result<Option<UserSeq>>;

    async fn owed(&self, device: DeviceKey) -> Result<Owed>;

    /// Returns, for each entry, whether the ledger holds it or the mark has passed it.
    async fn has_recorded(&self, entries: &[(DeviceKey, UserSeq)]) -> Result<Vec<bool>>;

    /// Reads each ledger atomically, without repairing it or extending its lifetime.
    async fn contents(&self, devices: &[DeviceKey]) -> Result<Vec<LedgerContents>>;

    async fn forget(&self, device: DeviceKey) -> Result<()>;
}

/// The settings that apply to every ledger.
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
