//! Determines from the cursors in SQL which events users' devices have acknowledged.

use std::collections::{BTreeSet, HashMap};

use super::store::{devices_of, skips_of};
use crate::{
    model::{DeviceKey, Result, UserKey, UserSeq},
    platform::{Conn, Database, Txn, sql},
    schema::device,
};

const SKIPS_PER_SCAN: i64 = 1024;

pub struct Acknowledgements {
    pub(super) devices: HashMap<UserKey, Vec<device::Model>>,
    /// The ranges `(after, through]` that a reset moved each cursor over without delivering them.
    skips: HashMap<DeviceKey, Vec<(UserSeq, UserSeq)>>,
}

impl Acknowledgements {
    pub async fn read(conn: &Conn, users: BTreeSet<UserKey>) -> Result<Self> {
        let mut all = devices_of(conn, Vec::from_iter(users)).await?;
        all.sort_by_key(|device| device.device_key);
        let mut acks = Self { devices: HashMap::new(), skips: HashMap::new() };
        for skip in skips_of(conn, all.iter().map(|device| device.device_key).collect()).await? {
            acks.skips.entry(skip.device_key).or_default().push((skip.after_seq, skip.through_seq));
        }
        all.into_iter().for_each(|device| acks.devices.entry(device.user_key).or_default().push(device));
        Ok(acks)
    }

    /// Whether any of the user's devices has acknowledged this event.
    pub fn cover(&self, user: UserKey, user_seq: UserSeq) -> bool {
        let has_acked = |device: &device::Model| {
            device.acked >= user_seq && !self.was_skipped(device.device_key, user_seq)
        };
        self.devices.get(&user).into_iter().flatten().any(has_acked)
    }

    /// Whether any of the user's devices has acknowledged this event from a connection that was not in the background.
    pub fn show_seen(&self, user: UserKey, user_seq: UserSeq) -> bool {
        let has_seen = |device: &device::Model| {
            device.seen.unwrap_or(device.acked) >= user_seq && !self.was_skipped(device.device_key, user_seq)
        };
        self.devices.get(&user).into_iter().flatten().any(has_seen)
    }

    pub(super) fn was_skipped(&self, device: DeviceKey, user_seq: UserSeq) -> bool {
        self.skips
            .get(&device)
            .into_iter()
            .flatten()
            .any(|&(after, through)| after < user_seq && user_seq <= through)
    }
}

/// Deletes the skipped ranges whose events have all expired from the timeline.
pub async fn prune_skips(database: &Database) -> Result<()> {
    let mut from = DeviceKey(0);
    loop {
        let scan = sql!(
            "SELECT s.device_key, s.through_seq, t.expired FROM device_skips s \
             LEFT JOIN devices d ON d.device_key = s.device_key LEFT JOIN timeline_heads t ON t.user_key = d.user_key \
             WHERE s.device_key >= ? ORDER BY s.device_key, s.through_seq LIMIT {SKIPS_PER_SCAN}",
            from
        );
        let skips: Vec<(DeviceKey, UserSeq, Option<UserSeq>)> = database.tuples(scan).await?;
        let expired = skips.iter().filter(|(_, through, expired)| Some(*through) <= *expired);
        let expired = &Vec::from_iter(expired.map(|&(device, through, _)| (device, through)));
        if !expired.is_empty() {
            let delete = || sql!("DELETE FROM device_skips WHERE (device_key, through_seq) IN (..)");
            let delete = |txn: Txn| async move { txn.execute(delete().among(expired.clone())).await };
            database.transaction(delete).await?;
        }
        // The next page starts at this page's last device, which may have more skipped ranges.
        let Some(&(last, ..)) = skips.get(SKIPS_PER_SCAN as usize - 1) else { return Ok(()) };
        from = DeviceKey(last.0.max(from.0 + 1));
    }
}
