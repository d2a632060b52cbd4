//! Audits devices' cursors against timeline heads, and their ledgers against both.
//!
//! A ledger's mark never passes the cursor, and the cursor never passes the head. All three only rise, so reading them
//! in that order means that concurrent traffic cannot cause a false alarm.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::store::devices_after;
use crate::{
    journal::last_user_seqs,
    model::{Damage, DeviceKey, Finding, Findings, Result, UserKey, UserSeq},
    platform::Database,
    push::ledger::Ledger,
    schema::device,
};

const DEVICES_PER_BATCH: u64 = 128;

pub struct DeviceAudit {
    pub database: Database,
    pub ledger: Arc<dyn Ledger>,
}

impl DeviceAudit {
    /// Checks the cursors of the next batch of devices past `after`. Returns the findings and the last device checked,
    /// or `None` if no devices are left.
    pub async fn audit_cursors(&self, after: DeviceKey) -> Result<Option<(Findings, DeviceKey)>> {
        let (devices, heads) = self.with_heads(after).await?;
        let Some(last) = devices.last() else { return Ok(None) };
        let ahead = devices.iter().filter(|device| device.acked > head_of(device, &heads));
        let found = ahead.map(|device| finding(Damage::CursorPastHead, device, device.acked)).collect();
        Ok(Some((Findings { checked: devices.len(), found }, last.device_key)))
    }

    /// Like [`Self::audit_cursors`], but checks ledgers. A ledger that lags behind its cursor is not damaged, because
    /// it is cleared only after the cursor is stored.
    pub async fn audit_ledgers(&self, after: DeviceKey) -> Result<Option<(Findings, DeviceKey)>> {
        let listed = devices_after(&self.database, after, DEVICES_PER_BATCH).await?;
        let keys: Vec<_> = listed.iter().map(|device| device.device_key).collect();
        let Some(&last) = keys.last() else { return Ok(None) };
        let ledgers: HashMap<_, _> = keys.iter().zip(self.ledger.contents(&keys).await?).collect();
        let (devices, heads) = self.with_heads(after).await?;

        let mut found = Vec::new();
        for device in &devices {
            let Some(ledger) = ledgers.get(&device.device_key) else { continue };
            let mut note = |damage, user_seq| found.push(finding(damage, device, user_seq));
            if ledger.mark > device.acked {
                note(Damage::LedgerPastCursor, ledger.mark);
            }
            for &entry in &ledger.entries {
                if entry <= ledger.mark {
                    note(Damage::LedgerGhost, entry);
                } else if entry > head_of(device, &heads) {
                    note(Damage::LedgerPastHead, entry);
                }
            }
            ledger.orphans.iter().for_each(|orphan| note(Damage::LedgerOrphan, *orphan));
        }
        Ok(Some((Findings { checked: keys.len(), found }, last)))
    }

    async fn with_heads(&self, after: DeviceKey) -> Result<(Vec<device::Model>, HashMap<UserKey, UserSeq>)> {
        let devices = devices_after(&self.database, after, DEVICES_PER_BATCH).await?;
        let users: BTreeSet<_> = devices.iter().map(|device| device.user_key).collect();
        Ok((devices, last_user_seqs(&self.database, Vec::from_iter(users)).await?))
    }
}

fn head_of(device: &device::Model, heads: &HashMap<UserKey, UserSeq>) -> UserSeq {
    heads.get(&device.user_key).copied().unwrap_or_default()
}

fn finding(damage: Damage, device: &device::Model, user_seq: UserSeq) -> Finding {
    Finding { device: Some(device.device_id.clone()), ..damage.in_timeline((device.user_key, user_seq)) }
}
