//! Reads members and their profiles. Everything here comes from SQL, never from the cache.

use std::collections::{BTreeSet, HashMap, HashSet};

use sea_orm::FromQueryResult;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    identity::{Profile, profiles},
    membership::access::access,
    model::{
        Caller, ConversationId, ConversationKey, Cursor, Limit, LogPosition, Page, Result, Role, Seq,
        Timestamp, UserId, UserKey,
    },
    platform::{Conn, Sql, sql},
};

const PREVIEW_MEMBERS: usize = 5;
/// The parameters are the caller's key and the conversation's key. A member who has blocked the caller appears to have
/// read nothing since joining.
const MEMBERS: &str = "SELECT m.user_key, u.user_id AS user, m.role, m.silenced_until, m.delivered_seq, m.joined_seq, \
    CASE WHEN b.user_key IS NULL THEN m.read_seq ELSE m.joined_seq END AS read_seq, b.user_key IS NOT NULL AS blocks_caller \
    FROM members m LEFT JOIN users u ON u.user_key = m.user_key \
    LEFT JOIN blocks b ON b.user_key = m.user_key AND b.blocked_key = ? WHERE m.conversation_key = ?";

#[derive(Serialize, ToSchema, FromQueryResult)]
#[schema(as = Member)]
pub struct MemberItem {
    #[serde(skip)]
    pub user_key: UserKey,
    pub user: UserId,
    role: Role,
    /// The event that added them. `read_seq` starts there, though they have read no earlier message.
    pub joined_seq: Seq,
    pub read_seq: Seq,
    silenced_until: Option<Timestamp>,
    #[serde(skip)]
    pub delivered_seq: Seq,
    #[serde(skip)]
    pub blocks_caller: bool,
}

pub async fn member_page(
    conn: &Conn,
    caller: &Caller,
    id: &ConversationId,
    cursor: Option<&Cursor>,
    limit: Limit,
) -> Result<Page<MemberItem>> {
    let after: i64 = Cursor::position(cursor)?.unwrap_or(0);
    let key = access(conn, caller, id).await?.conversation;
    let query = sql!(
        "{MEMBERS} AND m.user_key > ? ORDER BY m.user_key LIMIT ?",
        caller.key(),
        key,
        after,
        limit.probe()
    );
    Ok(Page::from_probe(conn.rows(query).await?, limit, |item: &MemberItem| item.user_key.0))
}

/// Returns the first few members of each conversation. The caller's access must already have been checked.
pub async fn member_previews(
    conn: &Conn,
    caller: &Caller,
    conversations: Vec<ConversationKey>,
) -> Result<HashMap<ConversationKey, Vec<Profile>>> {
    let index = conn.dialect().by_primary_key();
    let join = conn.dialect().join_in_order();
    // In a correlated or lateral subquery, MySQL would sort all of a channel's members.
    let first = format!(
        "SELECT m.conversation_key, u.user_id FROM members m {index} {join} users u {index} ON u.user_key = m.user_key \
         WHERE m.conversation_key = ? ORDER BY m.user_key LIMIT {PREVIEW_MEMBERS}"
    );
    let query = Sql::for_each(first, conversations.into_iter().map(|key| [key.0]).collect());
    let members: Vec<(ConversationKey, UserId)> = conn.tuples(query).await?;
    let ids: BTreeSet<_> = members.iter().map(|(_, id)| id.clone()).collect();
    let found = profiles(conn, caller, Vec::from_iter(ids)).await?;
    let by_id: HashMap<_, _> = found.iter().map(|profile| (&profile.id, profile)).collect();
    let mut previews = HashMap::<_, Vec<_>>::new();
    for (conversation, id) in members {
        previews.entry(conversation).or_default().extend(by_id.get(&id).copied().cloned());
    }
    Ok(previews)
}

/// Those of `users` who are members.
pub async fn members_among(
    conn: &Conn,
    caller: &Caller,
    conversation: ConversationKey,
    users: Vec<UserKey>,
) -> Result<Vec<MemberItem>> {
    conn.rows(
        sql!("{MEMBERS} AND m.user_key IN (..) ORDER BY m.user_key", caller.key(), conversation).among(users),
    )
    .await
}

/// Returns the first `count` members after the key `after` who joined before this event.
pub async fn members_since(
    conn: &Conn,
    caller: &Caller,
    (conversation, seq): LogPosition,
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
    conn.rows(query).await
}

/// Those of the members who have muted their conversation.
pub async fn muted_among(
    conn: &Conn,
    members: BTreeSet<(ConversationKey, UserKey)>,
) -> Result<HashSet<(ConversationKey, UserKey)>> {
    let query = sql!(
        "SELECT conversation_key, user_key FROM members WHERE muted = 1 AND (conversation_key, user_key) IN (..)"
    );
    Ok(conn.tuples(query.among(members)).await?.into_iter().collect())
}
