//! Deletes devices, with their connections and ledgers.

use std::sync::Arc;

use super::store::{delete_devices, devices_of, insert_device, lock_device, push_tokens_of};
use crate::{
    identity::lock_users,
    model::{ConnectionNumber, DeviceId, DeviceKey, Error, Result, UserKey, UserSeq},
    platform::{Database, Txn},
    push::{fanout::RoutePublisher, ledger::Ledger, mailbox::Mailboxes, routes::Route},
};

pub struct DeviceRemover {
    pub database: Database,
    pub mailboxes: Arc<Mailboxes>,
    pub publisher: Arc<RoutePublisher>,
    pub ledger: Arc<dyn Ledger>,
    /// The most devices that a user may have.
    pub devices_max: usize,
}

impl DeviceRemover {
    /// Deletes a device and ends its connection. If it connects again, it counts as a new device.
    pub async fn remove(&self, user: UserKey, id: &DeviceId) -> Result<()> {
        let remove = |txn: Txn| async move {
            lock_users(&txn, [user]).await?;
            let device = lock_device(&txn, user, id).await?;
            let key = device.ok_or_else(|| Error::NotFound("you have no such device".to_owned()))?.device_key;
            delete_devices(&txn, &[key]).await.map(|()| key)
        };
        let device = self.database.transaction(remove).await?;
        let _ = self.evict(device, &self.publisher.online(user).await).await;
        Ok(())
    }

    /// Deletes every device of a user who is being erased.
    pub async fn remove_all(&self, user: UserKey) -> Result<()> {
        let online = self.publisher.online(user).await;
        let all = devices_of(&self.database, vec![user]).await?;
        let keys = &Vec::from_iter(all.iter().map(|device| device.device_key));
        self.database.transaction(|txn: Txn| async move { delete_devices(&txn, keys).await }).await?;
        for &device in keys {
            let _ = self.evict(device, &online).await;
        }
        Ok(())
    }

    /// Finds a device, or adds it as one that has never connected. The user must be locked. The sweep ends the
    /// connection of a device that this deletes to make room.
    pub async fn find_or_add(&self, txn: &Txn, user: UserKey, id: &DeviceId) -> Result<DeviceKey> {
        if let Some(known) = lock_device(txn, user, id).await? {
            return Ok(known.device_key);
        }
        self.make_room(txn, user, &[]).await?;
        insert_device(txn, user, id, UserSeq(0), ConnectionNumber::NONE).await
    }

    /// Makes room for a new device by deleting the least recently seen ones. Those that have a push token go after the
    /// others, and those that are connected go last.
    pub(in crate::push) async fn make_room(
        &self,
        txn: &Txn,
        user: UserKey,
        online: &[Route],
    ) -> Result<Vec<DeviceKey>> {
        let mut others = devices_of(txn, vec![user]).await?;
        let excess = (others.len() + 1).saturating_sub(self.devices_max);
        if excess == 0 {
            return Ok(Vec::new());
        }
        let tokens = push_tokens_of(txn, user).await?;
        let is_notified = |key| tokens.get(&key).is_some_and(|token| token.disabled_reason.is_none());
        let is_connected =
            |key| self.mailboxes.get(key).is_some() || online.iter().any(|route| route.device == key);
        others.sort_by_key(|device| {
            (
                is_connected(device.device_key),
                is_notified(device.device_key),
                device.last_seen_at,
                device.device_key,
            )
        });
        let evicted: Vec<_> = others[..excess].iter().map(|device| device.device_key).collect();
        delete_devices(txn, &evicted).await?;
        Ok(evicted)
    }

    /// Ends a deleted device's connection and drops its ledger. Callers may ignore a failure, because the sweep then
    /// ends the connection and the ledger expires.
    pub(in crate::push) async fn evict(&self, device: DeviceKey, online: &[Route]) -> Result<()> {
        self.mailboxes.get(device).inspect(|mailbox| mailbox.replace());
        if let Some(route) = online.iter().find(|route| route.device == device) {
            self.publisher.dismiss(route).await?;
        }
        self.ledger.forget(device).await
    }
}
