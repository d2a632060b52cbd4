//! The second level of the cache: snapshots in Redis, and the pub/sub channel that sends invalidations to every
//! replica.

use fred::prelude::{HashesInterface, Value};

use super::snapshot::{LatestVersion, Snapshot};
use crate::{
    model::{ConversationId, ConversationKey, MemberVersion, Result},
    platform::{Redis, pack, script},
};

script!(RAISE, "raise.lua");

pub const REPAIRS: &str = "repairs";
/// One invalidation. Each message on [`REPAIRS`] is a packed list of these.
pub type Repaired = (ConversationId, MemberVersion);

const LIFETIME_SECONDS: i64 = 3600;

#[derive(Clone)]
pub struct RedisCache(pub Redis);

impl RedisCache {
    pub(super) fn is_up(&self) -> bool {
        self.0.generation().is_ok()
    }

    /// Returns the cached snapshot only if it has exactly the wanted version.
    pub(super) async fn get(&self, wanted: &LatestVersion) -> Result<Option<Snapshot>> {
        let stored: Value =
            self.0.call(async |client| client.hget(self.key(wanted.key), "snapshot").await).await?;
        Ok(stored.as_bytes().and_then(|bytes| Snapshot::unpack(wanted, bytes)))
    }

    pub(super) async fn fill(&self, snapshot: &Snapshot) -> Result<()> {
        self.raise(snapshot.key, snapshot.version, Some(snapshot.pack())).await
    }

    /// Invalidates older snapshots in Redis and then notifies the replicas. In that order, a notified replica cannot
    /// find the old snapshot in Redis.
    pub(super) async fn repair(&self, versions: &[LatestVersion]) -> Result<()> {
        Redis::each(versions.iter().map(|latest| self.raise(latest.key, latest.version, None)).collect())
            .await?;
        let repaired: Vec<Repaired> =
            versions.iter().map(|latest| (latest.id.clone(), latest.version)).collect();
        self.0.publish(REPAIRS, pack(repaired)).await
    }

    async fn raise(
        &self,
        key: ConversationKey,
        version: MemberVersion,
        snapshot: Option<Vec<u8>>,
    ) -> Result<()> {
        let mut values = vec![version.0.into(), LIFETIME_SECONDS.into()];
        values.extend(snapshot.map(|bytes| Value::Bytes(bytes.into())));
        self.0.eval(&RAISE, vec![self.key(key)], values).await
    }

    fn key(&self, conversation: ConversationKey) -> String {
        self.0.key(format_args!("members:{}", conversation.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::testing::each_redis;

    #[tokio::test]
    #[ignore = "needs Redis"]
    async fn a_version_never_falls_and_a_late_repair_spares_a_newer_snapshot() {
        for (redis, _link) in each_redis().await {
            let shared = RedisCache(redis);
            let example = Snapshot::example(0);
            let at = |version| LatestVersion {
                id: example.id.clone(),
                key: example.key,
                version: MemberVersion(version),
            };
            let fill = async |version| shared.fill(&Snapshot::example(version)).await.unwrap();
            let repair = async |version| shared.repair(&[at(version)]).await.unwrap();
            let get = async |version| shared.get(&at(version)).await.unwrap();

            fill(2).await;
            fill(1).await;
            repair(1).await;
            repair(2).await;
            assert!(get(2).await == Some(Snapshot::example(2)));
            assert!(
                get(1).await.is_none() && get(3).await.is_none(),
                "only the version that SQL has will do"
            );
            repair(4).await;
            repair(3).await;
            fill(3).await;
            assert!(get(2).await.is_none() && get(3).await.is_none());
            fill(4).await;
            assert!(get(4).await.is_some());
        }
    }
}
