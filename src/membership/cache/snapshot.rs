//! A conversation's members at one version, and what each of them may do.

use std::sync::Arc;

use sea_orm::FromQueryResult;
use serde::{Deserialize, Serialize};

use crate::{
    model::{
        Caller, ConversationId, ConversationKey, Error, Kind, MemberVersion, Posting, Reason, Result, Role,
        Timestamp, UserKey,
    },
    platform::{Conn, pack, sql, unpack},
    telemetry::metric,
};

/// A query for [`LatestVersion`] rows. The caller appends the condition.
pub const VERSIONS: &str = "SELECT c.conversation_id AS id, c.conversation_key AS `key`, h.member_version AS version \
    FROM conversations c JOIN conversation_heads h ON h.conversation_key = c.conversation_key WHERE";

/// A conversation's `member_version` as SQL has it.
#[derive(FromQueryResult)]
pub struct LatestVersion {
    pub id: ConversationId,
    pub key: ConversationKey,
    pub version: MemberVersion,
}

/// A snapshot as stored in Redis. Replicas that run different releases share it, so its fields and their order cannot
/// change.
#[derive(Serialize, Deserialize)]
struct PackedSnapshot {
    version: MemberVersion,
    kind: Kind,
    posting: Posting,
    dissolved: bool,
    blocked: bool,
    members: Vec<PackedMember>,
}

#[derive(Serialize, Deserialize)]
struct PackedMember {
    user: UserKey,
    role: Role,
    silenced_until_millis: Option<i64>,
}

pub const BLOCKED: Error = Error::Forbidden(Reason::Blocked, "one of you has blocked the other");

#[derive(Clone, PartialEq)]
pub struct Snapshot {
    pub key: ConversationKey,
    pub id: ConversationId,
    pub(super) version: MemberVersion,
    kind: Kind,
    posting: Posting,
    dissolved: bool,
    /// True if this is a direct conversation and one of its users has blocked the other.
    blocked: bool,
    /// The members, in key order. A channel's members are not cached, so there this has only the members that the
    /// writer asked about.
    pub(super) users: Vec<UserKey>,
    /// One for each of `users`.
    pub(super) statuses: Vec<MemberStatus>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct MemberStatus {
    pub role: Role,
    pub(in crate::membership) silenced_until: Option<Timestamp>,
}

impl Snapshot {
    /// The users whose timelines get the conversation's events. Empty for a channel.
    pub fn users(&self) -> &[UserKey] {
        if self.is_channel() { &[] } else { &self.users }
    }

    pub fn is_channel(&self) -> bool {
        self.kind == Kind::Channel
    }

    pub fn is_direct(&self) -> bool {
        self.kind == Kind::Direct
    }

    pub fn is_dissolved(&self) -> bool {
        self.dissolved
    }

    pub fn status(&self, user: UserKey) -> Option<MemberStatus> {
        self.users.binary_search(&user).ok().map(|index| self.statuses[index])
    }

    /// Returns the caller's standing, or `None` for the system. A non-member gets "not found", and so does everyone
    /// once the conversation is dissolved.
    pub fn admit(&self, caller: &Caller) -> Result<Option<MemberStatus>> {
        if self.dissolved {
            return Err(Error::ConversationNotFound);
        }
        caller.user().map(|user| self.status(user.key).ok_or(Error::ConversationNotFound)).transpose()
    }

    pub fn check_may_post(&self, status: MemberStatus) -> Result<()> {
        if self.posting == Posting::Admins && status.role < Role::Admin {
            return Err(Error::Forbidden(Reason::Role, "only admins may post in this conversation"));
        }
        self.check_may_react(status)
    }

    pub fn check_may_react(&self, status: MemberStatus) -> Result<()> {
        if self.posting == Posting::Nobody {
            return Err(Error::Forbidden(Reason::Role, "nobody may post in this conversation"));
        }
        if status.silenced_until.is_some_and(|until| until > Timestamp::now()) {
            return Err(Error::Forbidden(Reason::Silenced, "you are silenced in this conversation"));
        }
        if self.blocked {
            return Err(BLOCKED);
        }
        Ok(())
    }

    pub(super) fn pack(&self) -> Vec<u8> {
        let member = |(&user, status): (&UserKey, &MemberStatus)| PackedMember {
            user,
            role: status.role,
            silenced_until_millis: status.silenced_until.map(Timestamp::millis),
        };
        let Self { version, kind, posting, dissolved, blocked, .. } = *self;
        let members = self.users.iter().zip(&self.statuses).map(member).collect();
        pack([PackedSnapshot { version, kind, posting, dissolved, blocked, members }])
    }

    /// `None` unless `bytes` hold the version that is wanted.
    pub(super) fn unpack(wanted: &LatestVersion, bytes: &[u8]) -> Option<Self> {
        let PackedSnapshot { version, kind, posting, dissolved, blocked, members } =
            unpack::<PackedSnapshot>("a snapshot", bytes).ok()?.pop()?;
        let member = |PackedMember { user, role, silenced_until_millis }| {
            (user, MemberStatus { role, silenced_until: silenced_until_millis.map(Timestamp::from_millis) })
        };
        let (users, statuses) = members.into_iter().map(member).unzip();
        let LatestVersion { id, key, .. } = wanted;
        (version == wanted.version).then(|| Self {
            key: *key,
            id: id.clone(),
            version,
            kind,
            posting,
            dissolved,
            blocked,
            users,
            statuses,
        })
    }
}

/// Loads snapshots from SQL. One statement reads both the version and the members, so they are consistent.
pub async fn load_snapshots(conn: &Conn, keys: Vec<ConversationKey>) -> Result<Vec<Arc<Snapshot>>> {
    #[derive(FromQueryResult)]
    struct Row {
        conversation_key: ConversationKey,
        conversation_id: ConversationId,
        member_version: MemberVersion,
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
            Some((row.user_key?, MemberStatus { role: row.role?, silenced_until: row.silenced_until }))
        };
        let (users, statuses) = rows.iter().filter_map(member).unzip();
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
            statuses,
        }
    };
    Ok(rows.chunk_by(|a, b| a.conversation_key == b.conversation_key).map(snapshot).map(Arc::new).collect())
}

#[cfg(test)]
impl Snapshot {
    pub(super) fn example(version: i64) -> Self {
        let version = MemberVersion(version);
        let statuses = vec![
            MemberStatus { role: Role::Owner, silenced_until: None },
            MemberStatus { role: Role::Member, silenced_until: Some(Timestamp::from_millis(9)) },
        ];
        let key = ConversationKey(1);
        let id = "c".parse().unwrap();
        let users = vec![UserKey(1), UserKey(300)];
        Self {
            key,
            id,
            version,
            kind: Kind::Group,
            posting: Posting::Admins,
            dissolved: false,
            blocked: true,
            users,
            statuses,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Replicas that run different releases read each other's snapshots.
    #[test]
    fn the_packed_form_never_changes() {
        assert_eq!(Snapshot::example(3).pack(), [1, 1, 6, 1, 1, 0, 1, 2, 2, 2, 0, 0xD8, 4, 0, 1, 18]);
    }
}
