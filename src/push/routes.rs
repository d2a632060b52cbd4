//! The route store: which devices are connected, and to which replica. Start at [`Routes`].

#[cfg(test)]
mod contract;
mod memory;
mod redis;

use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;

pub use memory::MemoryRoutes;
pub use redis::RedisRoutes;

use crate::model::{ConnectionNumber, DeviceKey, ReplicaId, Result, UserKey};

/// A route that is not published again within this time may disappear.
pub const ROUTE_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub device: DeviceKey,
    /// Each hello of the device increments this in SQL, so a later connection has a higher number.
    pub connection: ConnectionNumber,
    pub replica: ReplicaId,
}

/// A device has at most one route, and no call overwrites or removes a route with a higher connection number. Every
/// call is idempotent. A write that returns an error may still have taken effect.
#[async_trait]
pub trait Routes: Send + Sync {
    /// Publishes a route. If the device had a route for another connection, returns it: either an older one that was
    /// displaced, or a newer one that stays.
    async fn publish(&self, user: UserKey, route: &Route) -> Result<Option<Route>>;

    /// Extends this replica's lease, without which other replicas ignore its routes. Returns false if routes, or events
    /// sent along them, may have been lost since the last call.
    async fn renew(&self) -> Result<bool>;

    async fn withdraw(&self, user: UserKey, route: &Route) -> Result<()>;

    /// The result includes every route whose `publish` returned before this call began. Users without a route are left
    /// out.
    async fn lookup(&self, users: &[UserKey]) -> Result<HashMap<UserKey, Vec<Route>>>;
}
