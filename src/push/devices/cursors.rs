//! Batches acks, writes them to the devices' cursors in SQL, and only then clears them from the ledgers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};
use tokio_util::sync::CancellationToken;

use super::store::raise_cursors;
use crate::{
    model::{DeviceKey, Result, UserSeq},
    platform::{Database, Txn, every, fault_point},
    push::{ledger::Ledger, mailbox::Mailboxes},
};

/// Acks are batched for this long, unless one is urgent because its window is filling up or its session has closed.
const GATHER: Duration = Duration::from_secs(1);
/// The minimum time between two writes, so that urgent acks cannot starve sends of database time.
const PAUSE: Duration = Duration::from_millis(10);
const DEVICES_PER_TRANSACTION: usize = 2048;
/// Past this limit, a ledger is left to be cleared by its device's next hello or heartbeat, or to expire.
const UNCLEARED_MAX: usize = 200_000;

/// A device's highest ack, and its highest from a connection that was not in the background.
#[derive(Clone, Copy, Default, PartialEq)]
struct Acks {
    through: UserSeq,
    seen: UserSeq,
}

pub struct CursorWriter {
    database: Database,
    ledger: Arc<dyn Ledger>,
    mailboxes: Arc<Mailboxes>,
    /// The highest ack of each device that has not been written to SQL yet.
    unstored: Mutex<BTreeMap<DeviceKey, Acks>>,
    /// Cursors that are stored in SQL but not yet cleared from the ledger. They accumulate while it is unavailable.
    uncleared: Mutex<BTreeMap<DeviceKey, UserSeq>>,
    urgent: Notify,
}

impl CursorWriter {
    pub fn new(database: Database, ledger: Arc<dyn Ledger>, mailboxes: Arc<Mailboxes>) -> Self {
        Self {
            database,
            ledger,
            mailboxes,
            unstored: Mutex::default(),
            uncleared: Mutex::default(),
            urgent: Notify::new(),
        }
    }

    pub fn note(&self, device: DeviceKey, through: UserSeq, is_seen: bool, urgent: bool) {
        let mut unstored = self.unstored.lock();
        let acks = unstored.entry(device).or_default();
        acks.through = through.max(acks.through);
        if is_seen {
            acks.seen = through.max(acks.seen);
        }
        if urgent {
            self.urgent.notify_one();
        }
    }

    /// Returns the device's ack that is waiting to be written to SQL, or 0 if there is none.
    pub fn unstored(&self, device: DeviceKey) -> UserSeq {
        self.unstored.lock().get(&device).map(|acks| acks.through).unwrap_or_default()
    }

    /// Writes cursors until `stop` and once more after it, so that a clean shutdown loses no ack.
    pub async fn run(&self, stop: &CancellationToken) {
        every(PAUSE, "cursors", stop, || async {
            stop.run_until_cancelled(timeout(GATHER, self.urgent.notified())).await;
            self.store_cursors().await
        })
        .await;
        if let Err(error) = self.store_cursors().await {
            tracing::warn!(
                cause = error.cause(),
                "the last acks were not stored; their events will be sent again"
            );
        }
    }

    async fn store_cursors(&self) -> Result<()> {
        self.clear_ledgers().await;
        let unstored: Vec<_> =
            self.unstored.lock().iter().map(|(device, cursor)| (*device, *cursor)).collect();
        for batch in unstored.chunks(DEVICES_PER_TRANSACTION) {
            let cursors = &Vec::from_iter(batch.iter().map(|(device, acks)| (*device, acks.through)));
            let seen = batch.iter().filter(|(_, acks)| acks.seen > UserSeq(0));
            let seen = &Vec::from_iter(seen.map(|(device, acks)| (*device, acks.seen)));
            let unseen = batch.iter().filter(|(_, acks)| acks.seen == UserSeq(0) || acks.seen < acks.through);
            let unseen = &Vec::from_iter(unseen.map(|(device, acks)| (*device, acks.through)));
            let store = |txn: Txn| async move {
                raise_cursors(&txn, seen, true).await?;
                raise_cursors(&txn, unseen, false).await
            };
            fault_point!("cursor.before_store");
            self.database.transaction(store).await?;
            fault_point!("cursor.before_clear");
            {
                let mut unstored = self.unstored.lock();
                let mut uncleared = self.uncleared.lock();
                for (device, acks) in batch {
                    if unstored.get(device) == Some(acks) {
                        unstored.remove(device);
                    }
                }
                if uncleared.len() < UNCLEARED_MAX {
                    uncleared.extend(cursors.iter().copied());
                }
            }
            self.clear_ledgers().await;
            for &(device, cursor) in cursors {
                if let Some(mailbox) = self.mailboxes.get(device) {
                    mailbox.mark_stored(cursor);
                }
            }
        }
        Ok(())
    }

    /// Clears ledgers up to their stored cursors. After a failure, the remaining ones are kept for the next call.
    async fn clear_ledgers(&self) {
        let uncleared = &self.uncleared;
        loop {
            let cursors: Vec<_> = uncleared
                .lock()
                .iter()
                .take(DEVICES_PER_TRANSACTION)
                .map(|(device, cursor)| (*device, *cursor))
                .collect();
            if cursors.is_empty() || self.ledger.clear(&cursors).await.is_err() {
                return;
            }
            let mut uncleared = uncleared.lock();
            for (device, _) in &cursors {
                uncleared.remove(device);
            }
        }
    }
}
