//! What users' devices have acknowledged, by the cursors in SQL.

use std::collections::{BTreeSet, HashMap};

use super::{
    Push,
    devices::{self, Device},
};
use crate::model::{DeviceKey, Result, UserKey, UserSeq};

pub struct Acknowledgements {
    pub(super) devices: HashMap<UserKey, Vec<Device>>,
    /// The numbers after and through which a reset moved a cursor.
    skips: HashMap<DeviceKey, Vec<(UserSeq, UserSeq)>>,
}

impl Push {
    pub async fn acknowledgements(&self, users: BTreeSet<UserKey>) -> Result<Acknowledgements> {
        let mut all = devices::of_users(&self.database, users).await?;
        all.sort_by_key(|device| device.device_key);
        let mut acks = Acknowledgements { devices: HashMap::new(), skips: HashMap::new() };
        for (device, after, through) in
            devices::skips(&self.database, all.iter().map(|device| device.device_key).collect()).await?
        {
            acks.skips.entry(device).or_default().push((after, through));
        }
        all.into_iter().for_each(|device| acks.devices.entry(device.user_key).or_default().push(device));
        Ok(acks)
    }
}

impl Acknowledgements {
    /// Whether any of the user's devices has acknowledged this event.
    pub fn cover(&self, user: UserKey, user_seq: UserSeq) -> bool {
        let has_acked =
            |device: &Device| device.acked >= user_seq && !self.was_skipped(device.device_key, user_seq);
        self.devices.get(&user).into_iter().flatten().any(has_acked)
    }

    pub(super) fn was_skipped(&self, device: DeviceKey, user_seq: UserSeq) -> bool {
        self.skips
            .get(&device)
            .into_iter()
            .flatten()
            .any(|&(after, through)| after < user_seq && user_seq <= through)
    }
}
