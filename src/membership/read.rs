//! Reads of members, and of their profiles. Each asks SQL whether the caller is a member; none trusts the cache.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use sea_orm::FromQueryResult;
use serde::Serialize;
use utoipa::ToSchema;

use super::Membership;
use crate::{
    identity::Profile,
    journal::{Place, floor},
    model::{
        Caller, ConversationId, ConversationKey, Cursor, Error, Kind, Limit, Page, Result, Role, Seq,
        Timestamp, User, UserId, UserKey,
    },
    platform::{Sql, sql},
};

const PREVIEW_MEMBERS: usize = 5;
pub(super) const JOIN_HEAD: &str = "JOIN conversation_heads h ON h.conversation_key = c.conversation_key";
/// Binds the caller's key, the id, and whether the caller is the system.
pub(super) const ONE_CONVERSATION: &str = "LEFT JOIN members m ON m.conversation_key = c.conversation_key AND m.user_key = ? \
                                WHERE c.conversation_id = ? AND c.dissolved_at IS NULL AND (? OR m.user_key IS NOT NULL)";
/// Binds the caller's key and the conversation's. A member who has blocked the caller seems to have read nothing.
const MEMBERS: &str = "SELECT m.user_key, u.user_id AS user, m.role, m.silenced_until, m.delivered_seq, \
    CASE WHEN b.user_key IS NULL THEN m.read_seq ELSE m.joined_seq END AS read_seq, b.user_key IS NOT NULL AS blocks_caller \
    FROM members m LEFT JOIN users u ON u.user_key = m.user_key \
    LEFT JOIN blocks b ON b.user_key = m.user_key AND b.blocked_key = ? WHERE m.conversation_key = ?";

/// Shows that the caller could read a conversation a moment ago.
#[derive(FromQueryResult)]
pub struct Access {
    pub conversation: ConversationKey,
    pub first_seq: Seq,
    cleared_seq: Seq,
    pub(super) read_seq: Seq,
    last_message_seq: Seq,
    pub kind: Kind,
}

impl Access {
    pub fn floor(&self) -> Seq {
        floor(self.first_seq, self.cleared_seq)
    }

    /// Every message lay before this.
    pub fn end(&self) -> Seq {
        Seq(self.last_message_seq.0 + 1)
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
    #[serde(skip)]
    pub delivered_seq: Seq,
    #[serde(skip)]
    pub blocks_caller: bool,
}

impl Membership {
    pub async fn access(&self, caller: &Caller, id: &ConversationId) -> Result<Access> {
        let query = sql!(
            "SELECT c.conversation_key AS conversation, COALESCE(m.first_seq, 1) AS first_seq, \
             COALESCE(m.cleared_seq, 0) AS cleared_seq, COALESCE(m.read_seq, 0) AS read_seq, h.last_message_seq, c.kind \
             FROM conversations c {JOIN_HEAD} {ONE_CONVERSATION}",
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
        let query = sql!(
            "{MEMBERS} AND m.user_key > ? ORDER BY m.user_key LIMIT ?",
            caller.key(),
            key,
            after,
            limit.probe()
        );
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
        caller: &Caller,
        conversation: ConversationKey,
        users: Vec<UserKey>,
    ) -> Result<Vec<MemberItem>> {
        self.database
            .rows(
                sql!("{MEMBERS} AND m.user_key IN (..) ORDER BY m.user_key", caller.key(), conversation)
                    .among(users),
            )
            .await
    }

    /// The first `count` members past `after` who have been members since before this event.
    pub async fn members_since(
        &self,
        caller: &Caller,
        (conversation, seq): Place,
        after: UserKey,
        count: i64,
    ) -> Result<Vec<MemberItem>> {
        let query = sql!(
            "{MEMBERS} AND m.joined_seq < ? AND m.user_key > ? ORDER BY m.user_key LIMIT ?",
            caller.key(),
            conversation,
            seq,
            after,
            count
        );
        self.database.rows(query).await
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

    pub(super) async fn member(
        &self,
        caller: &Caller,
        conversation: ConversationKey,
        user: &User,
    ) -> Result<MemberItem> {
        let item = self.members_among(caller, conversation, vec![user.key]).await?.pop();
        item.ok_or_else(|| Error::UserNotFound(user.id.clone()))
    }
}
