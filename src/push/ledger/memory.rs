//! The in-memory [`Ledger`], for a server without Redis.

use std::collections::BTreeMap;

use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Ledger, LedgerContents, LedgerLimits, Owed, Recording};
use crate::{
    model::{DeviceKey, EventRef, Result, UserSeq},
    telemetry::metric,
};

/// The ledgers of this process only. They have the same window and expiry as those in Redis.
pub struct MemoryLedger {
    limits: LedgerLimits,
    ledgers: Mutex<DeviceLedgers>,
}

struct DeviceLedgers {
    by_device: HashMap<DeviceKey, DeviceLedger>,
    purge_at: Instant,
}

struct DeviceLedger {
    mark: UserSeq,
    /// Each entry has the time at which it was first recorded.
    entries: BTreeMap<UserSeq, (EventRef, Instant)>,
    expires_at: Instant,
}

impl MemoryLedger {
    pub fn new(limits: LedgerLimits) -> Self {
        Self {
            limits,
            ledgers: Mutex::new(DeviceLedgers { by_device: HashMap::default(), purge_at: Instant::now() }),
        }
    }
}

impl DeviceLedgers {
    fn get(&self, device: DeviceKey) -> Option<&DeviceLedger> {
        self.by_device.get(&device).filter(|ledger| ledger.expires_at > Instant::now())
    }

    /// Returns the device's ledger, after extending its lifetime and clearing it up to `cursor`.
    fn open(
        &mut self,
        device: DeviceKey,
        cursor: UserSeq,
        limits: LedgerLimits,
        now: Instant,
    ) -> &mut DeviceLedger {
        if self.purge_at <= now {
            self.by_device.retain(|_, ledger| ledger.expires_at > now);
            self.purge_at = now + limits.lifetime / 4;
        }
        let blank = || DeviceLedger { mark: UserSeq(0), entries: BTreeMap::new(), expires_at: now };
        let ledger = self.by_device.entry(device).or_insert_with(blank);
        if ledger.expires_at <= now {
            *ledger = blank();
        }
        ledger.expires_at = now + limits.lifetime;
        if cursor > ledger.mark {
            ledger.mark = cursor;
            ledger.entries = ledger.entries.split_off(&cursor.plus(1));
        }
        ledger
    }
}

#[async_trait]
impl Ledger for MemoryLedger {
    async fn record(&self, recordings: &[Recording]) -> Result<Vec<UserSeq>> {
        let mut ledgers = self.ledgers.lock();
        let now = Instant::now();
        let record = |recording: &Recording| {
            let ledger = ledgers.open(recording.device, recording.cursor, self.limits, now);
            let end = ledger.mark.plus(self.limits.window);
            let before = ledger.entries.len();
            for &(user_seq, event) in &recording.entries {
                if ledger.mark < user_seq && user_seq <= end {
                    ledger.entries.entry(user_seq).or_insert((event, now));
                }
            }
            metric::RECORDED.add(ledger.entries.len() - before);
            end
        };
        Ok(recordings.iter().map(record).collect())
    }

    async fn clear(&self, cursors: &[(DeviceKey, UserSeq)]) -> Result<()> {
        let mut ledgers = self.ledgers.lock();
        let now = Instant::now();
        for &(device, cursor) in cursors {
            ledgers.open(device, cursor, self.limits, now);
        }
        Ok(())
    }

    async fn reconcile(&self, device: DeviceKey, cursor: UserSeq) -> Result<Option<UserSeq>> {
        let mut ledgers = self.ledgers.lock();
        let now = Instant::now();
        let mut entries = ledgers.open(device, cursor, self.limits, now).entries.iter();
        let overdue = entries.rfind(|(_, (_, recorded_at))| *recorded_at + self.limits.due_after <= now);
        Ok(overdue.map(|(user_seq, _)| *user_seq))
    }

    async fn owed(&self, device: DeviceKey) -> Result<Owed> {
        Ok(self.ledgers.lock().get(device).map_or_else(Owed::default, |ledger| Owed {
            count: ledger.entries.len(),
            oldest: ledger.entries.values().map(|(_, recorded_at)| recorded_at.elapsed()).max(),
        }))
    }

    async fn has_recorded(&self, entries: &[(DeviceKey, UserSeq)]) -> Result<Vec<bool>> {
        let ledgers = self.ledgers.lock();
        let recorded = |&(device, user_seq): &(DeviceKey, UserSeq)| {
            ledgers
                .get(device)
                .is_some_and(|ledger| user_seq <= ledger.mark || ledger.entries.contains_key(&user_seq))
        };
        Ok(entries.iter().map(recorded).collect())
    }

    async fn contents(&self, devices: &[DeviceKey]) -> Result<Vec<LedgerContents>> {
        let ledgers = self.ledgers.lock();
        let of_book = |ledger: &DeviceLedger| LedgerContents {
            mark: ledger.mark,
            entries: ledger.entries.keys().copied().collect(),
            orphans: Vec::new(),
        };
        Ok(devices.iter().map(|device| ledgers.get(*device).map(of_book).unwrap_or_default()).collect())
    }

    async fn forget(&self, device: DeviceKey) -> Result<()> {
        self.ledgers.lock().by_device.remove(&device);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::push::ledger::contract;

    #[tokio::test(start_paused = true)]
    async fn it_keeps_the_contract() {
        contract::check(&MemoryLedger::new(contract::LIMITS)).await;
    }

    #[tokio::test(start_paused = true)]
    async fn expired_books_give_their_memory_back() {
        let ledger = MemoryLedger::new(contract::LIMITS);
        ledger.reconcile(DeviceKey(1), UserSeq(1)).await.unwrap();
        tokio::time::advance(contract::LIMITS.lifetime).await;
        ledger.reconcile(DeviceKey(2), UserSeq(1)).await.unwrap();
        assert_eq!(ledger.ledgers.lock().by_device.len(), 1);
    }
}
