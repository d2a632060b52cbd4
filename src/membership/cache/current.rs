//! Gives writers a conversation's current members, from the cache if its version matches SQL.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    local::LocalCache,
    snapshot::{LatestVersion, MemberStatus, Snapshot, VERSIONS, load_snapshots},
};
use crate::{
    journal::{Heads, LockWaiting},
    model::{Caller, ConversationId, ConversationKey, Error, Result, Role, Timestamp, UserKey},
    platform::{Conn, Database, Txn, sql},
    telemetry::metric,
};

/// The conversations to lock, each with the users whose [`MemberStatus`] in it will be needed.
pub type Involved = BTreeMap<ConversationId, BTreeSet<UserKey>>;

/// Conversations that a transaction has locked, with their current members.
pub struct Locked {
    pub heads: Heads,
    /// A conversation that does not exist has no entry. `None` means that another transaction holds its lock.
    pub snapshots: HashMap<ConversationId, Option<Arc<Snapshot>>>,
}

/// Gives writers the members of a conversation. A cached list is used only at the version that SQL has.
pub struct MemberCache {
    pub database: Database,
    pub local: Arc<LocalCache>,
}

impl MemberCache {
    /// How many members the conversation had when it was last cached. Use it only to estimate a cost.
    pub fn size_hint(&self, id: &ConversationId) -> Option<usize> {
        self.local.get(id).map(|snapshot| snapshot.users.len())
    }

    /// Locks the conversations and returns their members, reloading stale lists from SQL. Call it before the
    /// transaction changes any member, or uncommitted members would be cached.
    pub async fn lock(&self, txn: &Txn, involved: &Involved, wait: LockWaiting) -> Result<Locked> {
        let mut known = Vec::new();
        let mut unknown = Vec::new();
        for id in involved.keys().cloned() {
            match self.local.get(&id) {
                Some(cached) => known.push((id, cached.key, Some(cached))),
                None => unknown.push(id),
            }
        }
        let keys =
            sql!("SELECT conversation_id, conversation_key FROM conversations WHERE conversation_id IN (..)");
        let keys: Vec<(ConversationId, ConversationKey)> = txn.tuples(keys.among(unknown)).await?;
        known.extend(keys.into_iter().map(|(id, key)| (id, key, None)));

        let keys: Vec<_> = known.iter().map(|(_, key, _)| *key).collect();
        let heads = Heads::lock(txn, keys, wait).await?;
        let mut snapshots = HashMap::new();
        let mut stale = Vec::new();
        for (id, key, cached) in known {
            match (heads.member_version(key), cached) {
                (None, _) if wait == LockWaiting::Never => drop(snapshots.insert(id, None)),
                (None, _) => {}
                (Some(version), Some(cached)) if cached.version == version => {
                    drop(snapshots.insert(id, Some(cached)))
                }
                (Some(version), cached) => {
                    metric::REGRESSIONS.add(cached.as_ref().is_some_and(|cached| cached.version > version));
                    metric::CACHE_STALE.add(cached.is_some());
                    stale.push(key);
                }
            }
        }
        metric::CACHE_HITS.add(snapshots.values().flatten().count());
        for snapshot in load_snapshots(txn, stale).await? {
            self.local.fill(&snapshot);
            snapshots.insert(snapshot.id.clone(), Some(snapshot));
        }
        add_standings(txn, snapshots.values_mut().flatten().collect(), involved).await?;
        Ok(Locked { heads, snapshots })
    }

    /// Returns the current snapshot and the caller's standing without taking a lock. Fails unless the caller is a
    /// member or the system.
    pub async fn current(
        &self,
        caller: &Caller,
        id: &ConversationId,
    ) -> Result<(Arc<Snapshot>, Option<MemberStatus>)> {
        let mut snapshot =
            self.current_of(vec![id.clone()]).await?.pop().ok_or(Error::ConversationNotFound)?;
        add_standings(
            &self.database,
            vec![&mut snapshot],
            &Involved::from([(id.clone(), [caller.key()].into())]),
        )
        .await?;
        snapshot.admit(caller).map(|status| (snapshot, status))
    }

    /// Returns the current snapshots of those conversations that exist, in any order, without taking a lock.
    pub async fn current_of(&self, ids: Vec<ConversationId>) -> Result<Vec<Arc<Snapshot>>> {
        let versions = sql!("{VERSIONS} c.conversation_id IN (..)").among(ids);
        let mut snapshots = Vec::new();
        let mut stale = Vec::new();
        for latest in self.database.rows::<LatestVersion>(versions).await? {
            match self.local.get(&latest.id).filter(|cached| cached.version >= latest.version) {
                Some(cached) => snapshots.push(cached),
                None => stale.push(latest.key),
            }
        }
        let loaded = load_snapshots(&self.database, stale).await?;
        loaded.iter().for_each(|snapshot| self.local.fill(snapshot));
        snapshots.extend(loaded);
        Ok(snapshots)
    }
}

/// A channel's members are not cached, so this replaces each channel's snapshot with a copy that lists the involved
/// users who are members.
async fn add_standings(
    conn: &Conn,
    mut snapshots: Vec<&mut Arc<Snapshot>>,
    involved: &Involved,
) -> Result<()> {
    snapshots.retain(|snapshot| snapshot.is_channel());
    let asked: Vec<_> = snapshots
        .iter()
        .flat_map(|channel| involved[&channel.id].iter().map(|user| (channel.key, *user)))
        .collect();
    let query = sql!(
        "SELECT conversation_key, user_key, role, silenced_until FROM members WHERE (conversation_key, user_key) IN (..)"
    );
    let mut members: Vec<(ConversationKey, UserKey, Role, Option<Timestamp>)> =
        conn.tuples(query.among(asked)).await?;
    members.sort_unstable();
    for channel in snapshots.into_iter().map(Arc::make_mut) {
        let own = members.iter().filter(|member| member.0 == channel.key);
        (channel.users, channel.statuses) =
            own.map(|&(_, user, role, silenced_until)| (user, MemberStatus { role, silenced_until })).unzip();
    }
    Ok(())
}
