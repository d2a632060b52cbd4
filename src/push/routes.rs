//! Which devices are connected, and to which replica.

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
    /// Raised in SQL by each hello of the device, so that the later connection can be told from the earlier.
    pub connection: ConnectionNumber,
    pub replica: ReplicaId,
}

/// A device has at most one route, and no call touches a route with a higher connection number.
/// Every call may be repeated. After an error, a write may or may not have happened.
#[async_trait]
pub trait Routes: Send + Sync {
    /// Returns the route of another connection that the device had: the one displaced, or a later one that stays.
    async fn publish(&self, user: UserKey, route: &Route) -> Result<Option<Route>>;

    /// Extends this replica's lease, without which others pass over its routes. False if routes, or events
    /// sent along them, may have been lost since the last call.
    async fn renew(&self) -> Result<bool>;

    async fn withdraw(&self, user: UserKey, route: &Route) -> Result<()>;

    /// Has every route whose `publish` returned before this call began. Users with none are left out.
    async fn lookup(&self, users: &[UserKey]) -> Result<HashMap<UserKey, Vec<Route>>>;
}
