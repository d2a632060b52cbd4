//! Writes the rows of new members, for a new conversation or an existing one.

use std::collections::HashMap;

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, QueryTrait, Set};

use super::silences::take_silences;
use crate::{
    config::{Limits, Settings},
    identity::{check_belong, lock_users, reachable_users, user_ids},
    journal::live_members,
    membership::{blocks::check_may_add, cache::MemberStatus, contacts::check_are_contacts},
    model::{
        Caller, ConversationKey, Error, Member, Reason, Result, Role, Seq, Tenant, User, UserId, UserKey,
    },
    platform::{Txn, select_among, sql},
    schema::{cleared_history, member},
};

pub struct Joining<'a> {
    pub conversation: ConversationKey,
    pub in_channel: bool,
    /// The `seq` of the event that makes them members.
    pub seq: Seq,
    pub first_seq: Seq,
    pub owner: Option<&'a UserId>,
    pub tenant: &'a Tenant,
    pub adder: &'a Caller,
    /// Whether the join fails if any of them has blocked the adder.
    pub heeds_blocks: bool,
}

/// Which per-user membership limit to check.
#[derive(Clone, Copy)]
pub enum MemberLimit {
    Conversations,
    Channels,
}

/// Writes the member rows, unless one of the users is of another tenant, is banned, is in too many conversations, has
/// blocked the adder, or is a stranger whom the adder may not reach. Every way into a conversation leads here.
pub async fn join(
    txn: &Txn,
    settings: &Settings,
    joining: Joining<'_>,
    users: &[User],
) -> Result<Vec<Member>> {
    let Joining { conversation, in_channel, seq, first_seq, owner, tenant, adder, heeds_blocks } = joining;
    let keys: Vec<_> = users.iter().map(|user| user.key).collect();
    let limits = &settings.limits;
    if seq > Seq(1) {
        check_not_banned(txn, conversation, &keys).await?;
    }
    if in_channel {
        check_room(txn, limits, keys.clone(), MemberLimit::Channels).await?;
    }
    check_room(txn, limits, keys.clone(), MemberLimit::Conversations).await?;
    // The users are locked by now, so their tenants cannot change before they are members.
    let ids = users.iter().map(|user| user.id.clone()).collect();
    check_belong(adder, tenant, &reachable_users(txn, UserKey::SYSTEM, ids).await?)?;
    if let Some(adder) = adder.user().filter(|_| heeds_blocks) {
        check_may_add(txn, adder.key, &keys).await?;
    }
    if let Some(adder) = adder.user().filter(|_| !settings.users_may.message_strangers) {
        check_are_contacts(txn, adder.key, &keys).await?;
    }
    let silences = take_silences(txn, conversation, &keys).await?;
    let status = |user: &User| MemberStatus {
        role: if owner == Some(&user.id) { Role::Owner } else { Role::Member },
        silenced_until: silences.get(&user.key).copied(),
    };
    let among = |users| {
        cleared_history::Entity::find()
            .filter(cleared_history::Column::ConversationKey.eq(conversation))
            .filter(cleared_history::Column::UserKey.is_in(users))
            .all(txn)
    };
    let cleared: HashMap<_, _> =
        select_among(keys, among).await?.into_iter().map(|row| (row.user_key, row.cleared_seq)).collect();
    let row = |user: &User| {
        let MemberStatus { role, silenced_until } = status(user);
        member::ActiveModel {
            conversation_key: Set(conversation),
            user_key: Set(user.key),
            role: Set(role),
            in_channel: Set(in_channel),
            joined_seq: Set(seq),
            first_seq: Set(first_seq),
            read_seq: Set(seq),
            cleared_seq: Set(cleared.get(&user.key).copied().unwrap_or_default()),
            silenced_until: Set(silenced_until),
            ..Default::default()
        }
    };
    txn.defer_inserts(users.iter().map(row), None);
    Ok(users.iter().map(|user| describe_member(&user.id, status(user))).collect())
}

async fn check_not_banned(txn: &Txn, conversation: ConversationKey, users: &[UserKey]) -> Result<()> {
    let now = txn.dialect().now();
    let banned = sql!(
        "SELECT user_key FROM bans WHERE conversation_key = ? AND (banned_until IS NULL OR banned_until > {now}) AND user_key IN (..)",
        conversation
    );
    match txn.tuple::<UserKey>(banned.among(users.to_vec())).await? {
        Some(_) => {
            Err(Error::Forbidden(Reason::Banned, "a user who would join is banned from this conversation"))
        }
        None => Ok(()),
    }
}

/// Fails if any of the users has reached the limit. It locks the users, so the result holds until the transaction ends.
pub async fn check_room(txn: &Txn, limits: &Limits, users: Vec<UserKey>, room: MemberLimit) -> Result<()> {
    let (limit, in_channel, what) = match room {
        MemberLimit::Conversations => (limits.user_conversations.signed(), None, "conversations"),
        MemberLimit::Channels => (limits.user_channels.signed(), Some(true), "channels"),
    };
    lock_users(txn, users.clone()).await?;
    let among = |users| {
        live_members()
            .select_only()
            .column(member::Column::UserKey)
            .column_as(member::Column::UserKey.count(), "memberships")
            .filter(member::Column::UserKey.is_in(users))
            .apply_if(in_channel, |query, wanted| query.filter(member::Column::InChannel.eq(wanted)))
            .group_by(member::Column::UserKey)
            .into_tuple()
            .all(txn)
    };
    let counts: Vec<(UserKey, i64)> = select_among(users, among).await?;
    match counts.into_iter().find(|(_, count)| *count >= limit) {
        Some((user, _)) => Err(Error::LimitReached(format!(
            "\"{}\" is already in {limit} {what}",
            member_id(txn, user).await?
        ))),
        None => Ok(()),
    }
}

pub async fn member_id(txn: &Txn, user: UserKey) -> Result<UserId> {
    user_ids(txn, vec![user]).await?.remove(&user).ok_or_else(|| Error::fault("a member is not a user"))
}

pub fn describe_member(user: &UserId, status: MemberStatus) -> Member {
    Member { user: user.clone(), role: status.role, silenced_until: status.silenced_until }
}
