//! The [`Routes`] in Redis, which all replicas share.
//!
//! One script call looks up as many as 64 users, because a call costs more than the work on one key. On a Redis Cluster
//! the users' keys are in different slots, so each user needs its own call.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use async_trait::async_trait;
use foldhash::{HashMap, HashSet};
use fred::prelude::{Expiration, KeysInterface, Value};
use moka::sync::Cache;

use super::{ROUTE_LIFETIME, Route, Routes};
use crate::{
    model::{ConnectionNumber, DeviceKey, ReplicaId, Result, UserKey},
    platform::{Redis, script},
};

script!(WRITE, "write.lua");
script!(READ, "read.lua");

/// How long another replica's lease is cached as live. A missing lease is never cached, because a replica that has just
/// come back must be routed to at once.
const LEASE_TRUSTED_FOR: Duration = Duration::from_secs(1);

/// Stores a HASH of routes for each user, and a key for each replica's lease.
pub struct RedisRoutes {
    redis: Redis,
    replica: ReplicaId,
    lease_time: Duration,
    /// The generation of the Redis connection at the last renewal. A change means that messages may have been lost.
    generation: AtomicU64,
    alive: Cache<ReplicaId, ()>,
}

impl RedisRoutes {
    pub fn new(redis: Redis, replica: ReplicaId, lease_time: Duration) -> Self {
        let alive = Cache::builder().max_capacity(10_000).time_to_live(LEASE_TRUSTED_FOR).build();
        Self { redis, replica, lease_time, generation: AtomicU64::new(0), alive }
    }

    fn routes_key(&self, user: UserKey) -> String {
        self.redis.key(format_args!("routes:{}", user.0))
    }

    fn lease_key(&self, replica: &ReplicaId) -> String {
        self.redis.key(format_args!("replica:{replica}"))
    }

    async fn write(&self, user: UserKey, route: &Route, to_publish: &[Value]) -> Result<Option<Route>> {
        let values = [&[route.device.0.into(), route.connection.0.into()], to_publish].concat();
        let rival: Option<String> = self.redis.eval(&WRITE, vec![self.routes_key(user)], values).await?;
        Ok(rival.and_then(|text| parse(route.device, &text)))
    }

    async fn of_users(&self, users: &[UserKey]) -> Result<Vec<Vec<Route>>> {
        let keys = users.iter().map(|user| self.routes_key(*user)).collect();
        let stored: Vec<String> = self.redis.eval(&READ, keys, Vec::new()).await?;
        let routes = |text: &String| {
            let route = |text: &str| {
                let (device, text) = text.split_once(' ')?;
                parse(DeviceKey(device.parse().ok()?), text)
            };
            text.lines().filter_map(route).collect()
        };
        Ok(stored.iter().map(routes).collect())
    }

    /// Returns the replica if its lease has expired.
    async fn lapsed(&self, replica: ReplicaId) -> Result<Option<ReplicaId>> {
        if replica == self.replica || self.alive.contains_key(&replica) {
            return Ok(None);
        }
        if self.redis.call(async |client| client.exists(self.lease_key(&replica)).await).await? {
            self.alive.insert(replica, ());
            return Ok(None);
        }
        Ok(Some(replica))
    }
}

fn parse(device: DeviceKey, text: &str) -> Option<Route> {
    let mut words = text.split(' ');
    Some(Route {
        device,
        connection: ConnectionNumber(words.next()?.parse().ok()?),
        replica: words.next()?.parse().ok()?,
    })
}

#[async_trait]
impl Routes for RedisRoutes {
    async fn publish(&self, user: UserKey, route: &Route) -> Result<Option<Route>> {
        self.write(user, route, &[route.replica.to_string().into(), (ROUTE_LIFETIME.as_secs() as i64).into()])
            .await
    }

    async fn renew(&self) -> Result<bool> {
        let generation = self.redis.generation()?;
        let millis = self.lease_time.as_millis() as i64;
        let key = self.lease_key(&self.replica);
        // Unlike SET, PEXPIRE works when Redis is out of memory.
        let held: bool = self.redis.call(async |client| client.pexpire(&key, millis, None).await).await?;
        if !held {
            let expiry = Some(Expiration::PX(millis));
            let () = self.redis.call(async |client| client.set(&key, 1, expiry, None, false).await).await?;
        }
        Ok(self.generation.swap(generation, Ordering::Relaxed) == generation && held)
    }

    async fn withdraw(&self, user: UserKey, route: &Route) -> Result<()> {
        self.write(user, route, &[]).await.map(drop)
    }

    async fn lookup(&self, users: &[UserKey]) -> Result<HashMap<UserKey, Vec<Route>>> {
        let found = self.redis.in_batches(users, |users| self.of_users(users)).await?;
        let replicas: HashSet<_> = found.iter().flatten().map(|route| &route.replica).collect();
        let lapsed =
            Redis::each(replicas.into_iter().map(|replica| self.lapsed(replica.clone())).collect()).await?;
        let mut by_user: HashMap<_, _> = users.iter().copied().zip(found).collect();
        by_user.retain(|_, routes| {
            routes.retain(|route| !lapsed.iter().flatten().any(|replica| *replica == route.replica));
            !routes.is_empty()
        });
        Ok(by_user)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        platform::testing::{command, each_redis},
        push::routes::contract,
    };

    fn replica(redis: &Redis) -> RedisRoutes {
        RedisRoutes::new(redis.clone(), ReplicaId::generate(), Duration::from_secs(600))
    }

    #[tokio::test]
    #[ignore = "needs Redis"]
    async fn it_keeps_the_contract() {
        for (redis, _link) in each_redis().await {
            let routes = replica(&redis);
            contract::check(&routes, &routes.replica).await;
        }
    }

    #[tokio::test]
    #[ignore = "needs Redis"]
    async fn a_route_counts_only_while_its_replica_has_a_lease_and_goes_once_it_has_expired() {
        for (redis, _link) in each_redis().await {
            let owner = replica(&redis);
            let ann = UserKey(1);
            let route = Route {
                device: DeviceKey(1),
                connection: ConnectionNumber(1),
                replica: owner.replica.clone(),
            };
            command::<()>(&redis, &["HSET", &owner.routes_key(ann), "2", "1 crashed 1000"]).await;
            assert!(!owner.renew().await.unwrap());
            owner.publish(ann, &route).await.unwrap();
            assert_eq!(command::<i64>(&redis, &["HLEN", &owner.routes_key(ann)]).await, 1);

            command::<()>(&redis, &["DEL", &owner.lease_key(&owner.replica)]).await;
            let other = replica(&redis);
            assert!(other.lookup(&[ann]).await.unwrap().is_empty());
            assert!(!owner.renew().await.unwrap(), "it learns that it was passed over");
            command::<()>(&redis, &["HDEL", &owner.routes_key(ann), "1"]).await;
            command::<()>(
                &redis,
                &["HSET", &owner.routes_key(ann), "3", "junk", "1", &format!("1 {} 0", owner.replica)],
            )
            .await;
            assert_eq!(other.lookup(&[ann]).await.unwrap()[&ann], [route]);
        }
    }
}
