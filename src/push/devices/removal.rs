//! Deletes devices, with their connections and ledgers.

use std::sync::Arc;

use super::store::{delete_devices, devices_of, lock_device};
use crate::{
    identity::lock_users,
    model::{DeviceId, DeviceKey, Error, Result, UserKey},
    platform::{Database, Txn},
    push::{fanout::RoutePublisher, ledger::Ledger, mailbox::Mailboxes, routes::Route},
};

pub struct DeviceRemover {
    pub database: Database,
    pub mailboxes: Arc<Mailboxes>,
    pub publisher: Arc<RoutePublisher>,
    pub ledger: Arc<dyn Ledger>,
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
