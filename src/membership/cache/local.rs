//! The first level of the cache: snapshots in this process. A conversation's version here never falls.

use std::sync::Arc;

use moka::{ops::compute::Op, sync::Cache};

use super::snapshot::Snapshot;
use crate::{
    model::{ConversationId, MemberVersion},
    telemetry::metric,
};

/// The cache's capacity, counted in members of about 32 bytes each.
const WEIGHT_MAX: u64 = 2_000_000;
/// The fixed overhead of an entry, in the same unit.
const ENTRY_WEIGHT: u32 = 16;

pub struct LocalCache(Cache<ConversationId, CachedVersion>);

/// An entry with no snapshot is a tombstone. Its version stops a slow fill from restoring a list that a repair has
/// invalidated.
#[derive(Clone)]
struct CachedVersion {
    version: MemberVersion,
    snapshot: Option<Arc<Snapshot>>,
}

impl Default for LocalCache {
    fn default() -> Self {
        let members = |entry: &CachedVersion| {
            entry.snapshot.as_ref().map_or(0, |snapshot| snapshot.users().len() as u32)
        };
        Self(
            Cache::builder()
                .max_capacity(WEIGHT_MAX)
                .weigher(move |_, entry| ENTRY_WEIGHT + members(entry))
                .build(),
        )
    }
}

impl LocalCache {
    pub fn get(&self, id: &ConversationId) -> Option<Arc<Snapshot>> {
        self.0.get(id)?.snapshot
    }

    pub fn fill(&self, snapshot: &Arc<Snapshot>) {
        let entry = CachedVersion { version: snapshot.version, snapshot: Some(snapshot.clone()) };
        self.0.entry_by_ref(&snapshot.id).and_compute_with(|known| match known {
            Some(known) if known.value().version > entry.version => {
                metric::SNAPSHOT_RACES.add(1);
                Op::Nop
            }
            _ => Op::Put(entry),
        });
    }

    /// Invalidates the cached snapshot if it is older than `version`.
    pub fn raise(&self, id: &ConversationId, version: MemberVersion) {
        self.0.entry_by_ref(id).and_compute_with(|known| match known {
            Some(known) if known.value().version >= version => Op::Nop,
            known => {
                metric::CACHE_DROPS.add(known.is_some_and(|known| known.value().snapshot.is_some()));
                Op::Put(CachedVersion { version, snapshot: None })
            }
        });
    }

    pub fn clear(&self) {
        self.0.invalidate_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_never_falls() {
        let cache = LocalCache::default();
        let id = Snapshot::example(0).id;
        let fill = |version| cache.fill(&Arc::new(Snapshot::example(version)));
        let cached = || cache.get(&id).map(|snapshot| snapshot.version.0);
        fill(2);
        fill(1);
        cache.raise(&id, MemberVersion(1));
        cache.raise(&id, MemberVersion(2));
        assert_eq!(cached(), Some(2));
        cache.raise(&id, MemberVersion(4));
        cache.raise(&id, MemberVersion(3));
        fill(3);
        assert_eq!(cached(), None);
        fill(4);
        assert_eq!(cached(), Some(4));
    }
}
