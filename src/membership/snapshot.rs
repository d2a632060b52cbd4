//! A conversation's members at one version, and how a writer gets the current one.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use sea_orm::FromQueryResult;

use super::{Membership, blocks::BLOCKED};
use crate::{
    journal::{Heads, Wait},
    model::{
        Caller, ConversationId, ConversationKey, Error, Kind, Posting, Reason, Result, Role, Timestamp,
        UserKey,
    },
    platform::{Conn, Txn, pack, sql, unpack},
    telemetry::metric,
};

/// Reads [`Version`]s, once a condition is added.
pub(super) const VERSIONS: &str = "SELECT c.conversation_id AS id, c.conversation_key AS `key`, h.member_version AS version \
    FROM conversations c JOIN conversation_heads h ON h.conversation_key = c.conversation_key WHERE";

/// A conversation's `member_version` as SQL has it.
#[derive(FromQueryResult)]
pub(super) struct Version {
    pub id: ConversationId,
    pub key: ConversationKey,
    pub version: i64,
}

/// The version, the kind, who may post, whether it is dissolved, whether blocked, and each member's key, role and silence.
type Packed = (i64, Kind, Posting, bool, bool, Vec<(i64, Role, Option<i64>)>);

#[derive(Clone, PartialEq)]
pub struct Snapshot {
    pub key: ConversationKey,
    pub id: ConversationId,
    pub(super) version: i64,
    kind: Kind,
    posting: Posting,
    dissolved: bool,
    /// It is direct, and one of the two has blocked the other.
    blocked: bool,
    /// In key order. Of a channel none are cached, and a writer gets only those whom it asks about.
    users: Vec<UserKey>,
    /// One for each of `users`.
    standings: Vec<Standing>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Standing {
    pub(super) role: Role,
    pub(super) silenced_until: Option<Timestamp>,
}

impl Snapshot {
    /// Those whose timelines get its events: nobody, in a channel.
    pub fn users(&self) -> &[UserKey] {
        if self.is_channel() { &[] } else { &self.users }
    }

    pub fn is_channel(&self) -> bool {
        self.kind == Kind::Channel
    }

    pub(super) fn is_dissolved(&self) -> bool {
        self.dissolved
    }

    pub(super) fn standing(&self, user: UserKey) -> Option<Standing> {
        self.users.binary_search(&user).ok().map(|index| self.standings[index])
    }

    /// The caller's standing, or `None` for the system. To anyone else the conversation does not exist.
    pub fn admit(&self, caller: &Caller) -> Result<Option<Standing>> {
        if self.dissolved {
            return Err(Error::ConversationNotFound);
        }
        caller.user().map(|user| self.standing(user.key).ok_or(Error::ConversationNotFound)).transpose()
    }

    pub fn check_may_post(&self, standing: Standing) -> Result<()> {
        if self.posting == Posting::Admins && standing.role < Role::Admin {
            return Err(Error::Forbidden(Reason::Role, "only admins may post in this conversation"));
        }
        self.check_may_react(standing)
    }

    pub fn check_may_signal(&self, standing: Standing) -> Result<()> {
        if self.is_channel() && standing.role < Role::Admin {
            return Err(Error::Forbidden(Reason::Role, "only admins may signal in a channel"));
        }
        self.check_may_react(standing)
    }

    pub fn check_may_react(&self, standing: Standing) -> Result<()> {
        if self.posting == Posting::Nobody {
            return Err(Error::Forbidden(Reason::Role, "nobody may post in this conversation"));
        }
        if standing.silenced_until.is_some_and(|until| until > Timestamp::now()) {
            return Err(Error::Forbidden(Reason::Silenced, "you are silenced in this conversation"));
        }
        if self.blocked {
            return Err(BLOCKED);
        }
        Ok(())
    }

    pub(super) fn pack(&self) -> Vec<u8> {
        let member = |(user, standing): (&UserKey, &Standing)| {
            (user.0, standing.role, standing.silenced_until.map(Timestamp::millis))
        };
        pack::<Packed>([(
            self.version,
            self.kind,
            self.posting,
            self.dissolved,
            self.blocked,
            self.users.iter().zip(&self.standings).map(member).collect(),
        )])
    }

    /// `None` unless `bytes` hold the version that is wanted.
    pub(super) fn unpack(wanted: &Version, bytes: &[u8]) -> Option<Self> {
        let (version, kind, posting, dissolved, blocked, members) =
            unpack::<Packed>("a snapshot", bytes).ok()?.pop()?;
        let member = |(user, role, silenced_until): (i64, Role, Option<i64>)| {
            (UserKey(user), Standing { role, silenced_until: silenced_until.map(Timestamp::from_millis) })
        };
        let (users, standings) = members.into_iter().map(member).unzip();
        let Version { id, key, .. } = wanted;
        (version == wanted.version).then(|| Self {
            key: *key,
            id: id.clone(),
            version,
            kind,
            posting,
            dissolved,
            blocked,
            users,
            standings,
        })
    }
}

/// Conversations, and for each the users whose standing in it will be asked for.
pub type Involved = BTreeMap<ConversationId, BTreeSet<UserKey>>;

/// Conversations that a transaction holds, with their members as they are now.
pub struct Locked {
    pub heads: Heads,
    /// No entry: there is no such conversation. `None`: another transaction holds it.
    pub snapshots: HashMap<ConversationId, Option<Arc<Snapshot>>>,
}

impl Membership {
    /// How many members the conversation had when it was last cached. Good only for guessing a cost.
    pub fn size_hint(&self, id: &ConversationId) -> Option<usize> {
        self.snapshots.get(id).map(|snapshot| snapshot.users.len())
    }

    /// Call it before the transaction changes any member, since what it reads is cached.
    pub async fn lock(&self, txn: &Txn, involved: &Involved, wait: Wait) -> Result<Locked> {
        let (mut known, mut unknown) = (Vec::new(), Vec::new());
        for id in involved.keys().cloned() {
            match self.snapshots.get(&id) {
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
        let (mut snapshots, mut stale) = (HashMap::new(), Vec::new());
        for (id, key, cached) in known {
            match (heads.member_version(key), cached) {
                (None, _) if wait == Wait::Never => drop(snapshots.insert(id, None)),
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
        for snapshot in load(txn, stale).await? {
            self.snapshots.fill(&snapshot);
            snapshots.insert(snapshot.id.clone(), Some(snapshot));
        }
        add_standings(txn, snapshots.values_mut().flatten().collect(), involved).await?;
        Ok(Locked { heads, snapshots })
    }

    /// As it is now, with no lock, if the caller has a right to be in it.
    pub async fn current(
        &self,
        caller: &Caller,
        id: &ConversationId,
    ) -> Result<(Arc<Snapshot>, Option<Standing>)> {
        let latest =
            self.database.row::<Version>(sql!("{VERSIONS} c.conversation_id = ?", id.clone())).await?;
        let latest = latest.ok_or(Error::ConversationNotFound)?;
        let mut snapshot = match self.snapshots.get(id).filter(|cached| cached.version >= latest.version) {
            Some(cached) => cached,
            None => {
                let loaded =
                    load(&self.database, vec![latest.key]).await?.pop().ok_or(Error::ConversationNotFound)?;
                self.snapshots.fill(&loaded);
                loaded
            }
        };
        add_standings(
            &self.database,
            vec![&mut snapshot],
            &Involved::from([(id.clone(), [caller.key()].into())]),
        )
        .await?;
        snapshot.admit(caller).map(|standing| (snapshot, standing))
    }
}

/// Replaces each channel's snapshot with a copy that has those of the involved who are members.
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
        (channel.users, channel.standings) =
            own.map(|&(_, user, role, silenced_until)| (user, Standing { role, silenced_until })).unzip();
    }
    Ok(())
}

/// A version and its members come from one statement, so they belong together.
pub(super) async fn load(conn: &Conn, keys: Vec<ConversationKey>) -> Result<Vec<Arc<Snapshot>>> {
    #[derive(FromQueryResult)]
    struct Row {
        conversation_key: ConversationKey,
        conversation_id: ConversationId,
        member_version: i64,
        kind: Kind,
        posting: Posting,
        dissolved_at: Option<Timestamp>,
        blocks: bool,
        user_key: Option<UserKey>,
        role: Option<Role>,
        silenced_until: Option<Timestamp>,
    }
    let query = sql!(
        "SELECT c.conversation_key, c.conversation_id, h.member_version, c.kind, c.posting, c.dissolved_at, \
                m.user_key, m.role, m.silenced_until, b.user_key IS NOT NULL AS blocks \
         FROM conversations c JOIN conversation_heads h ON h.conversation_key = c.conversation_key \
         LEFT JOIN members m ON m.conversation_key = CASE WHEN c.channel_since IS NULL THEN c.conversation_key END \
         LEFT JOIN blocks b ON b.user_key = m.user_key AND b.blocked_key = c.pair_low + c.pair_high - m.user_key \
         WHERE c.conversation_key IN (..)"
    );
    metric::CACHE_MISSES.add(keys.len());
    let mut rows: Vec<Row> = conn.rows(query.among(keys)).await?;
    rows.sort_unstable_by_key(|row| (row.conversation_key, row.user_key));
    let snapshot = |rows: &[Row]| {
        let member = |row: &Row| {
            Some((row.user_key?, Standing { role: row.role?, silenced_until: row.silenced_until }))
        };
        let (users, standings) = rows.iter().filter_map(member).unzip();
        let first = &rows[0];
        Snapshot {
            key: first.conversation_key,
            id: first.conversation_id.clone(),
            version: first.member_version,
            kind: first.kind,
            posting: first.posting,
            dissolved: first.dissolved_at.is_some(),
            blocked: rows.iter().any(|row| row.blocks),
            users,
            standings,
        }
    };
    Ok(rows.chunk_by(|a, b| a.conversation_key == b.conversation_key).map(snapshot).map(Arc::new).collect())
}

#[cfg(test)]
impl Snapshot {
    pub(super) fn example(version: i64) -> Self {
        let standings = vec![
            Standing { role: Role::Owner, silenced_until: None },
            Standing { role: Role::Member, silenced_until: Some(Timestamp::from_millis(9)) },
        ];
        let (key, id, users) = (ConversationKey(1), "c".parse().unwrap(), vec![UserKey(1), UserKey(300)]);
        Self {
            key,
            id,
            version,
            kind: Kind::Group,
            posting: Posting::Admins,
            dissolved: false,
            blocked: true,
            users,
            standings,
        }
    }
}

#[cfg(test)]
mod tests {
    /// Replicas of different versions read each other's snapshots.
    #[test]
    fn the_packed_form_never_changes() {
        assert_eq!(super::Snapshot::example(3).pack(), [1, 1, 6, 1, 1, 0, 1, 2, 2, 2, 0, 0xD8, 4, 0, 1, 18]);
    }
}
