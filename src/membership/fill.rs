//! Fills the first level of the cache from the second, or both from SQL, before a writer takes its locks.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Membership, SharedSnapshots,
    snapshot::{VERSIONS, Version, load},
};
use crate::{
    model::{ConversationId, Result},
    platform::{Redis, sql},
    telemetry::metric,
};

/// All that a slow Redis, or a busy pool of readers, can cost a writer: this much, once in each rest.
const TIME_LIMIT: Duration = Duration::from_millis(100);
const REST: Duration = Duration::from_secs(5);

impl Membership {
    /// Only saves work: whatever it leaves out, [`Membership::lock`] reads for itself.
    pub async fn warm(&self, mut ids: BTreeSet<&ConversationId>) {
        let Some(shared) = &self.shared else { return };
        ids.retain(|id| self.snapshots.get(id).is_none());
        let (wanted, resting) = (ids.len(), self.fill_ran_late.lock().is_some_and(|at| at.elapsed() < REST));
        if wanted == 0 || resting || !shared.is_up() {
            return metric::FALLBACKS.add(wanted);
        }
        let fill = async |ids: Vec<_>| {
            let count = ids.len();
            self.fill(shared, ids).await.inspect_err(|_| metric::FALLBACKS.add(count))
        };
        if timeout(TIME_LIMIT, self.flights.share(ids, fill)).await.is_err() {
            *self.fill_ran_late.lock() = Some(Instant::now());
            metric::FALLBACKS.add(wanted);
        }
    }

    async fn fill(&self, shared: &SharedSnapshots, ids: Vec<ConversationId>) -> Result<()> {
        let versions: Vec<Version> =
            self.database.rows(sql!("{VERSIONS} c.conversation_id IN (..)").among(ids)).await?;
        let found = Redis::each(versions.iter().map(|version| shared.get(version)).collect()).await?;
        let mut missing = Vec::new();
        for (version, snapshot) in versions.iter().zip(found) {
            match snapshot {
                Some(snapshot) => self.snapshots.fill(&Arc::new(snapshot)),
                None => missing.push(version.key),
            }
        }
        metric::SHARED_HITS.add(versions.len() - missing.len());
        metric::SHARED_MISSES.add(missing.len());
        let loaded = load(&self.database, missing).await?;
        loaded.iter().for_each(|snapshot| self.snapshots.fill(snapshot));
        Redis::each(loaded.iter().map(|snapshot| shared.fill(snapshot)).collect()).await.map(drop)
    }
}

/// The fills under way. moka's own single flight takes one key at a time, which would be a query for each.
#[derive(Default)]
pub(super) struct Flights(Mutex<HashMap<ConversationId, CancellationToken>>);

/// Lets the waiters go however the fill ends.
struct Flight<'a> {
    flights: &'a Flights,
    ids: Vec<ConversationId>,
    landed: CancellationToken,
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.flights.0.lock().retain(|id, _| self.ids.binary_search(id).is_err());
        self.landed.cancel();
    }
}

impl Flights {
    /// Runs `fill` for those of `ids` that nobody else is filling, and waits for the others.
    async fn share<F: Future>(
        &self,
        ids: BTreeSet<&ConversationId>,
        fill: impl FnOnce(Vec<ConversationId>) -> F,
    ) {
        let (mut flight, mut others) =
            (Flight { flights: self, ids: Vec::new(), landed: CancellationToken::new() }, Vec::new());
        {
            let mut flights = self.0.lock();
            for id in ids {
                if let Some(other) = flights.get(id) {
                    others.push(other.clone());
                } else {
                    flights.insert(id.clone(), flight.landed.clone());
                    flight.ids.push(id.clone());
                }
            }
        }
        fill(flight.ids.clone()).await;
        drop(flight);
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
        let (flights, filled) = (Flights::default(), Mutex::new(Vec::new()));
        let mut first = Box::pin(flights.share([&a, &b].into(), |ids| {
            filled.lock().push(ids);
            std::future::pending::<()>()
        }));
        let mut second = Box::pin(flights.share([&b, &c].into(), async |ids| filled.lock().push(ids)));
        assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
        assert_eq!(*filled.lock(), [vec![a.clone(), b.clone()], vec![c.clone()]]);

        drop(first);
        second.await;
        assert!(flights.0.lock().is_empty());
    }
}
