//! Gathers acks, writes them to the devices' cursors in SQL, and only then clears the ledger.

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

/// Acks are gathered for this long unless a window is about to close.
const GATHER: Duration = Duration::from_secs(1);
/// The least time between two rounds, so that urgent acks cannot waker sends out of the database.
const PAUSE: Duration = Duration::from_millis(10);
const DEVICES_PER_TRANSACTION: usize = 2048;
/// A ledger that does not fit is cleared by its device's next hello or heartbeat, or expires.
const UNCLEARED_MAX: usize = 200_000;

pub struct CursorWriter {
    database: Database,
    ledger: Arc<dyn Ledger>,
    mailboxes: Arc<Mailboxes>,
    /// At most one entry for each device that has connected. It stays until SQL has it.
    unstored: Mutex<BTreeMap<DeviceKey, UserSeq>>,
    /// Cursors that SQL has and the ledger has not. They gather while the ledger is away.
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

    pub fn note(&self, device: DeviceKey, through: UserSeq, urgent: bool) {
        let mut unstored = self.unstored.lock();
        let cursor = unstored.entry(device).or_default();
        *cursor = through.max(*cursor);
        if urgent {
            self.urgent.notify_one();
        }
    }

    /// 0 if SQL has every ack of the device.
    pub fn unstored(&self, device: DeviceKey) -> UserSeq {
        self.unstored.lock().get(&device).copied().unwrap_or_default()
    }

    /// Its last round comes after `stop`, so a clean shutdown loses no ack.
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
        for cursors in unstored.chunks(DEVICES_PER_TRANSACTION) {
            fault_point!("cursor.before_store");
            self.database.transaction(|txn: Txn| async move { raise_cursors(&txn, cursors).await }).await?;
            fault_point!("cursor.before_clear");
            {
                let mut unstored = self.unstored.lock();
                let mut uncleared = self.uncleared.lock();
                for (device, cursor) in cursors {
                    if unstored.get(device) == Some(cursor) {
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

    /// What fails is kept for the next round.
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
