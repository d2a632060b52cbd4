//! Reports on devices, for operators and for their own users. While Redis is unavailable, the reports still give what
//! SQL knows.

use std::{collections::HashMap, ops::Not, sync::Arc};

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    acks::Acknowledgements,
    store::{devices_of, push_tokens_of},
};
use crate::{
    cluster::Registry,
    journal::last_user_seq,
    model::{
        ConnectionNumber, Cursor, DeviceId, DeviceKey, Error, Limit, Page, Provider, ReplicaId, Result,
        Timestamp, UserKey, UserSeq,
    },
    platform::Database,
    push::{ledger::Ledger, routes::Routes},
};

/// What could not be read is null, never zero.
#[derive(Serialize, ToSchema)]
#[schema(as = Device)]
pub struct DeviceReport {
    device: DeviceId,
    online: Option<bool>,
    replica: Option<ReplicaId>,
    /// The stored cursor.
    acked: UserSeq,
    /// Events in its user's timeline past that cursor, sent or not.
    behind: i64,
    /// Entries in the device's ledger.
    unacked: Option<usize>,
    oldest_unacked_seconds: Option<f64>,
    /// The last hello, stored ack or close.
    last_seen_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    push: Option<PushState>,
}

/// A device's push token, without the token itself.
#[derive(Serialize, ToSchema)]
struct PushState {
    provider: Provider,
    /// Why its provider no longer takes it. Registering a token again clears it.
    #[serde(skip_serializing_if = "Option::is_none")]
    disabled_reason: Option<String>,
}

/// A device as its own user sees it.
#[derive(Serialize, ToSchema)]
pub struct OwnDevice {
    device: DeviceId,
    /// Null if that cannot be told just now.
    online: Option<bool>,
    acked: UserSeq,
    last_seen_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    push: Option<PushState>,
}

impl From<DeviceReport> for OwnDevice {
    fn from(DeviceReport { device, online, acked, last_seen_at, push, .. }: DeviceReport) -> Self {
        Self { device, online, acked, last_seen_at, push }
    }
}

/// How far one event has come on its way to one device.
#[derive(Serialize, ToSchema)]
pub struct DeviceProgress {
    #[serde(skip)]
    pub key: DeviceKey,
    device: DeviceId,
    state: DeliveryState,
    /// The device first connected after the event. If it is past the event, it may have loaded the history instead.
    #[serde(skip_serializing_if = "Not::not")]
    is_newer: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Delivery)]
enum DeliveryState {
    /// Not yet sent.
    Waiting,
    /// In the device's ledger.
    Unacked,
    Acked,
    /// Passed over by a reset.
    Skipped,
}

pub struct DeviceReports {
    pub database: Database,
    pub routes: Arc<dyn Routes>,
    pub ledger: Arc<dyn Ledger>,
    pub registry: Arc<Registry>,
}

impl DeviceReports {
    pub async fn list(
        &self,
        user: UserKey,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<DeviceReport>> {
        let after: i64 = Cursor::position(cursor)?.unwrap_or(0);
        let mut devices = devices_of(&self.database, vec![user]).await?;
        devices.retain(|device| device.device_key.0 > after);
        devices.sort_by_key(|device| device.device_key);
        let page = Page::from_probe(devices, limit, |device| device.device_key.0);

        let routes =
            self.routes.lookup(&[user]).await.ok().map(|mut all| all.remove(&user).unwrap_or_default());
        let head = last_user_seq(&self.database, user).await?;
        let mut tokens = push_tokens_of(&self.database, user).await?;
        let mut items = Vec::new();
        for device in page.items {
            let route =
                routes.as_ref().map(|routes| routes.iter().find(|route| route.device == device.device_key));
            // If the replicas share no Redis, a device that is not connected here may be connected to another replica,
            // so its state is unknown.
            let elsewhere = self.registry.lacks_redis() && route.flatten().is_none();
            let route = route.filter(|_| !elsewhere);
            let owed = self.ledger.owed(device.device_key).await.ok().filter(|_| !elsewhere);
            items.push(DeviceReport {
                device: device.device_id,
                online: route.map(|route| route.is_some()),
                replica: route.flatten().map(|route| route.replica.clone()),
                acked: device.acked,
                behind: head.0 - device.acked.0,
                unacked: owed.as_ref().map(|owed| owed.count),
                oldest_unacked_seconds: owed
                    .and_then(|owed| owed.oldest)
                    .map(|age| age.as_millis() as f64 / 1000.0),
                last_seen_at: device.last_seen_at,
                push: tokens.remove(&device.device_key).map(|token| PushState {
                    provider: token.provider,
                    disabled_reason: token.disabled_reason,
                }),
            });
        }
        Ok(Page { items, next: page.next })
    }

    /// Reports, for each user's devices, the delivery state of the event at the given `user_seq`. If the ledger cannot
    /// be read, its error is returned too, and `unacked` devices show as `waiting`.
    pub async fn progress(
        &self,
        places: &HashMap<UserKey, UserSeq>,
        committed_at: Timestamp,
    ) -> Result<(HashMap<UserKey, Vec<DeviceProgress>>, Option<Error>)> {
        let acks = Acknowledgements::read(&self.database, places.keys().copied().collect()).await?;
        let devices = Vec::from_iter(acks.devices.values().flatten().cloned());
        let entries: Vec<_> =
            devices.iter().map(|device| (device.device_key, places[&device.user_key])).collect();
        let recorded = self.ledger.has_recorded(&entries).await;

        let mut by_user = HashMap::<_, Vec<_>>::new();
        for (index, (device, (key, user_seq))) in devices.into_iter().zip(entries).enumerate() {
            let state = if acks.was_skipped(key, user_seq) {
                DeliveryState::Skipped
            } else if device.acked >= user_seq {
                DeliveryState::Acked
            } else if recorded.as_ref().is_ok_and(|recorded| recorded[index]) {
                DeliveryState::Unacked
            } else {
                DeliveryState::Waiting
            };
            let progress = DeviceProgress {
                key,
                device: device.device_id,
                state,
                is_newer: device.created_at > committed_at && device.connection != ConnectionNumber::NONE,
            };
            by_user.entry(device.user_key).or_default().push(progress);
        }
        Ok((by_user, recorded.err()))
    }
}
