//! Reads of members, and of their profiles. Each asks SQL whether the caller is a member; none trusts the cache.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use sea_orm::FromQueryResult;
use serde::Serialize;
use utoipa::ToSchema;

use super::Membership;
use crate::{
    identity::Profile,
    journal::floor,
    model::{
        Caller, ConversationId, ConversationKey, Cursor, Error, Kind, Limit, Page, Result, Role, Seq,
        Timestamp, User, UserId, UserKey,
    },
    platform::{Sql, sql},
};

const PREVIEW_MEMBERS: usize = 5;
/// Binds the caller's key, the id, and whether the caller is the system.
pub(super) const ONE_CONVERSATION: &str = "LEFT JOIN members m ON m.conversation_key = c.conversation_key AND m.user_key = ? \
                                WHERE c.conversation_id = ? AND c.dissolved_at IS NULL AND (? OR m.user_key IS NOT NULL)";
const MEMBERS: &str = "SELECT m.user_key, u.user_id AS user, m.role, m.read_seq, m.silenced_until \
                       FROM members m LEFT JOIN users u ON u.user_key = m.user_key WHERE m.conversation_key = ?";

/// Shows that the caller could read a conversation a moment ago.
#[derive(FromQueryResult)]
pub struct Access {
    pub conversation: ConversationKey,
    pub first_seq: Seq,
    cleared_seq: Seq,
    pub(super) read_seq: Seq,
    pub kind: Kind,
}

impl Access {
    pub fn floor(&self) -> Seq {
        floor(self.first_seq, self.cleared_seq)
    }
}

#[derive(Serialize, ToSchema, FromQueryResult)]
#[schema(as = Member)]
pub struct MemberItem {
    #[serde(skip)]
    pub user_key: UserKey,
    pub user: UserId,
    role: Role,
    pub read_seq: Seq,
    silenced_until: Option<Timestamp>,
}

impl Membership {
    pub async fn access(&self, caller: &Caller, id: &ConversationId) -> Result<Access> {
        let query = sql!(
            "SELECT c.conversation_key AS conversation, COALESCE(m.first_seq, 1) AS first_seq, \
             COALESCE(m.cleared_seq, 0) AS cleared_seq, COALESCE(m.read_seq, 0) AS read_seq, c.kind \
             FROM conversations c {ONE_CONVERSATION}",
            caller.key(),
            id.clone(),
            caller.user().is_none()
        );
        self.database.row(query).await?.ok_or(Error::ConversationNotFound)
    }

    /// For an operator, to whom a dissolved conversation still exists.
    pub async fn key_of(&self, id: &ConversationId) -> Result<ConversationKey> {
        let query = sql!("SELECT conversation_key FROM conversations WHERE conversation_id = ?", id.clone());
        self.database.tuple(query).await?.ok_or(Error::ConversationNotFound)
    }

    pub async fn ids_of(
        &self,
        keys: BTreeSet<ConversationKey>,
    ) -> Result<BTreeMap<ConversationKey, ConversationId>> {
        let query = sql!(
            "SELECT conversation_key, conversation_id FROM conversations WHERE conversation_key IN (..)"
        );
        Ok(self.database.tuples(query.among(keys)).await?.into_iter().collect())
    }

    pub async fn members(
        &self,
        caller: &Caller,
        id: &ConversationId,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<MemberItem>> {
        let after: i64 = Cursor::position(cursor)?.unwrap_or(0);
        let key = self.access(caller, id).await?.conversation;
        let query =
            sql!("{MEMBERS} AND m.user_key > ? ORDER BY m.user_key LIMIT ?", key, after, limit.probe());
        Ok(Page::from_probe(
            self.database.rows(query).await?,
            limit,
            |item: &MemberItem| item.user_key.0,
            |item| item,
        ))
    }

    /// The first few members of each conversation, which the caller must have a right to be in.
    pub async fn previews(
        &self,
        caller: &Caller,
        conversations: Vec<ConversationKey>,
    ) -> Result<HashMap<ConversationKey, Vec<Profile>>> {
        let (index, join) =
            (self.database.dialect().by_primary_key(), self.database.dialect().join_in_order());
        // In a correlated or lateral subquery, MySQL would sort all of a channel's members.
        let first = format!(
            "SELECT m.conversation_key, u.user_id FROM members m {index} {join} users u {index} ON u.user_key = m.user_key \
             WHERE m.conversation_key = ? ORDER BY m.user_key LIMIT {PREVIEW_MEMBERS}"
        );
        let query = Sql::for_each(first, conversations.into_iter().map(|key| [key.0]).collect());
        let members: Vec<(ConversationKey, UserId)> = self.database.tuples(query).await?;
        let ids: BTreeSet<_> = members.iter().map(|(_, id)| id.clone()).collect();
        let profiles = self.identity.profiles(caller, ids).await?;
        let profiles: HashMap<_, _> = profiles.iter().map(|profile| (&profile.id, profile)).collect();
        let mut previews = HashMap::<_, Vec<_>>::new();
        for (conversation, id) in members {
            previews.entry(conversation).or_default().extend(profiles.get(&id).copied().cloned());
        }
        Ok(previews)
    }

    /// Those of `users` who are members.
    pub async fn members_among(
        &self,
        conversation: ConversationKey,
        users: Vec<UserKey>,
    ) -> Result<Vec<MemberItem>> {
        self.database
            .rows(sql!("{MEMBERS} AND m.user_key IN (..) ORDER BY m.user_key", conversation).among(users))
            .await
    }

    /// Those of the members who have muted their conversation.
    pub async fn muted(
        &self,
        members: BTreeSet<(ConversationKey, UserKey)>,
    ) -> Result<HashSet<(ConversationKey, UserKey)>> {
        let query = sql!(
            "SELECT conversation_key, user_key FROM members WHERE muted = 1 AND (conversation_key, user_key) IN (..)"
        );
        Ok(self.database.tuples(query.among(members)).await?.into_iter().collect())
    }

    pub(super) async fn member(&self, conversation: ConversationKey, user: &User) -> Result<MemberItem> {
        let item = self.members_among(conversation, vec![user.key]).await?.pop();
        item.ok_or_else(|| Error::UserNotFound(user.id.clone()))
    }

    pub async fn visible_profile(&self, caller: &Caller, id: UserId) -> Result<Profile> {
        self.visible_profiles(caller, BTreeSet::from([id.clone()]))
            .await?
            .pop()
            .ok_or(Error::UserNotFound(id))
    }

    /// In order of id, leaving out those who do not exist or whom the caller may not see.
    pub async fn visible_profiles(&self, caller: &Caller, ids: BTreeSet<UserId>) -> Result<Vec<Profile>> {
        let mut profiles = self.identity.profiles(caller, ids).await?;
        if let Some(user) = caller.user() {
            let known = self
                .acquaintances(user.key, profiles.iter().map(|profile| profile.user_key).collect())
                .await?;
            profiles.retain(|profile| known.contains(&profile.user_key));
        }
        profiles.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(profiles)
    }

    /// Those of `others` whom the user may see, and who therefore may see the user.
    pub async fn acquaintances(
        &self,
        user: UserKey,
        mut others: BTreeSet<UserKey>,
    ) -> Result<HashSet<UserKey>> {
        if self.settings.users_may.search_users {
            return Ok(others.into_iter().collect());
        }
        let themselves = others.take(&user);
        let sharing = sql!(
            "SELECT u.user_key FROM users u WHERE EXISTS ( \
                 SELECT 1 FROM members mine JOIN members theirs ON theirs.conversation_key = mine.conversation_key \
                 WHERE mine.user_key = ? AND theirs.user_key = u.user_key) AND u.user_key IN (..)",
            user
        );
        Ok(self.database.tuples(sharing.among(others)).await?.into_iter().chain(themselves).collect())
    }
}
