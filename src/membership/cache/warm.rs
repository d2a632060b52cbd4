//! Warms the in-process cache from Redis, or both levels from SQL, before a writer starts its transaction.
//!
//! Redis is read only here, so no transaction ever waits for it. Warming gets 100 ms, is skipped for 5 s after a
//! timeout, and accepts a list only at the version that SQL has. Under the lock the writer compares versions again, and
//! reloads a missing or stale list from SQL. That reload is the whole cost of a miss, and all that a repair job can
//! save.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    local::LocalCache,
    redis::RedisCache,
    snapshot::{LatestVersion, VERSIONS, load_snapshots},
};
use crate::{
    model::{ConversationId, Result},
    platform::{Database, Redis, sql},
    telemetry::metric,
};

/// Timeout for warming the cache. After a timeout, warming is skipped for [`SKIP_AFTER_TIMEOUT`].
const TIME_LIMIT: Duration = Duration::from_millis(100);
const SKIP_AFTER_TIMEOUT: Duration = Duration::from_secs(5);

/// Loads the member lists that a writer is about to need.
pub struct CacheWarmer {
    database: Database,
    local: Arc<LocalCache>,
    shared: Option<RedisCache>,
    fills: RunningFills,
    timed_out_at: Mutex<Option<Instant>>,
}

impl CacheWarmer {
    pub fn new(database: Database, local: Arc<LocalCache>, shared: Option<RedisCache>) -> Self {
        Self { database, local, shared, fills: RunningFills::default(), timed_out_at: Mutex::default() }
    }

    /// Best effort: [`MemberCache::lock`](super::MemberCache::lock) loads from SQL any list that this leaves out.
    pub async fn warm(&self, mut ids: BTreeSet<&ConversationId>) {
        let Some(shared) = &self.shared else { return };
        ids.retain(|id| self.local.get(id).is_none());
        let wanted = ids.len();
        let is_skipped = self.timed_out_at.lock().is_some_and(|at| at.elapsed() < SKIP_AFTER_TIMEOUT);
        if wanted == 0 || is_skipped || !shared.is_up() {
            return metric::FALLBACKS.add(wanted);
        }
        let fill = async |ids: Vec<_>| {
            let count = ids.len();
            self.fill(shared, ids).await.inspect_err(|_| metric::FALLBACKS.add(count))
        };
        if timeout(TIME_LIMIT, self.fills.share(ids, fill)).await.is_err() {
            *self.timed_out_at.lock() = Some(Instant::now());
            metric::FALLBACKS.add(wanted);
        }
    }

    async fn fill(&self, shared: &RedisCache, ids: Vec<ConversationId>) -> Result<()> {
        let versions: Vec<LatestVersion> =
            self.database.rows(sql!("{VERSIONS} c.conversation_id IN (..)").among(ids)).await?;
        let found = Redis::each(versions.iter().map(|version| shared.get(version)).collect()).await?;
        let mut missing = Vec::new();
        for (version, snapshot) in versions.iter().zip(found) {
            match snapshot {
                Some(snapshot) => self.local.fill(&Arc::new(snapshot)),
                None => missing.push(version.key),
            }
        }
        metric::SHARED_HITS.add(versions.len() - missing.len());
        metric::SHARED_MISSES.add(missing.len());
        let loaded = load_snapshots(&self.database, missing).await?;
        loaded.iter().for_each(|snapshot| self.local.fill(snapshot));
        Redis::each(loaded.iter().map(|snapshot| shared.fill(snapshot)).collect()).await.map(drop)
    }
}

/// The fills in progress, so that concurrent misses share one load. moka can coalesce loads too, but only one key at a
/// time, which would cost a query for each.
#[derive(Default)]
pub struct RunningFills(Mutex<HashMap<ConversationId, CancellationToken>>);

/// A guard that wakes the waiters when the fill succeeds, fails or is cancelled.
struct RunningFill<'a> {
    fills: &'a RunningFills,
    ids: Vec<ConversationId>,
    finished: CancellationToken,
}

impl Drop for RunningFill<'_> {
    fn drop(&mut self) {
        self.fills.0.lock().retain(|id, _| self.ids.binary_search(id).is_err());
        self.finished.cancel();
    }
}

impl RunningFills {
    /// Runs `fill` for those of `ids` that nobody else is filling, and waits for the others.
    async fn share<F: Future>(
        &self,
        ids: BTreeSet<&ConversationId>,
        fill: impl FnOnce(Vec<ConversationId>) -> F,
    ) {
        let mut fill_in_progress =
            RunningFill { fills: self, ids: Vec::new(), finished: CancellationToken::new() };
        let mut others = Vec::new();
        {
            let mut fills = self.0.lock();
            for id in ids {
                if let Some(other) = fills.get(id) {
                    others.push(other.clone());
                } else {
                    fills.insert(id.clone(), fill_in_progress.finished.clone());
                    fill_in_progress.ids.push(id.clone());
                }
            }
        }
        fill(fill_in_progress.ids.clone()).await;
        drop(fill_in_progress);
        for other in others {
            other.cancelled().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn each_list_is_filled_by_one_caller_and_the_others_wait_even_if_it_gives_up() {
        let [a, b, c] = ["a", "b", "c"].map(|id| id.parse::<ConversationId>().unwrap());
        let fills = RunningFills::default();
        let filled = Mutex::new(Vec::new());
        let mut first = Box::pin(fills.share([&a, &b].into(), |ids| {
            filled.lock().push(ids);
            std::future::pending::<()>()
        }));
        let mut second = Box::pin(fills.share([&b, &c].into(), async |ids| filled.lock().push(ids)));
        assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
        assert_eq!(*filled.lock(), [vec![a.clone(), b.clone()], vec![c.clone()]]);

        drop(first);
        second.await;
        assert!(fills.0.lock().is_empty());
    }
}
