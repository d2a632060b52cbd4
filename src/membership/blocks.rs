//! Blocks between users. A block stops direct messages in both directions, hides the blocker's activity from the
//! blocked user, stops that user from adding the blocker to any conversation, and ends their contact. It is cached in the snapshot of the
//! pair's direct conversation, so checking it costs a send nothing.
//!
//! A block raises `member_version` without an event or a repair job, because the other user must not be told. It takes
//! effect because writers compare that version under the conversation's lock.

use std::{collections::HashSet, sync::Arc};

use sea_orm::{
    ColumnTrait, EntityTrait, FromQueryResult, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect, Set,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{access::direct_between, cache::BLOCKED, contacts::Pair};
use crate::{
    config::Settings,
    identity::{Identity, erased_among, lock_users},
    journal::{Appender, raise_member_version},
    model::{Caller, Cursor, Error, Limit, Page, Reason, Result, Timestamp, User, UserId, UserKey},
    outbox::Staged,
    platform::{Conn, Database, Txn, keep_existing, select_among, sql},
    schema::{block, conversation, user},
};

#[derive(Serialize, ToSchema, FromQueryResult)]
pub struct Block {
    #[serde(skip)]
    blocked_key: UserKey,
    user: UserId,
    created_at: Timestamp,
}

pub struct Blocks {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub appender: Arc<Appender>,
}

impl Blocks {
    pub async fn list(&self, user: &User, cursor: Option<&Cursor>, limit: Limit) -> Result<Page<Block>> {
        let blocks = block::Entity::find()
            .left_join(user::Entity)
            .column_as(user::Column::UserId, "user")
            .filter(block::Column::UserKey.eq(user.key))
            .filter(block::Column::BlockedKey.gt(Cursor::position::<UserKey>(cursor)?.unwrap_or_default()))
            .order_by_asc(block::Column::BlockedKey)
            .limit(limit.probe() as u64);
        let blocks = blocks.into_model::<Block>().all(&self.database).await?;
        Ok(Page::from_probe(blocks, limit, |block| block.blocked_key))
    }

    /// Blocks or unblocks `other`. Safe to repeat. It has no event of its own, since the other user must not be told.
    pub async fn set(&self, user: &User, other: UserId, blocked: bool) -> Result<()> {
        let other = &match self.identity.get(&Caller::User(user.clone()), other.clone()).await {
            // A block survives the erasure of the blocked user, so lifting it must work for an erased user too.
            Err(unknown @ Error::UserNotFound(_)) if !blocked => {
                let existing = block::Entity::find()
                    .inner_join(user::Entity)
                    .filter(block::Column::UserKey.eq(user.key))
                    .filter(user::Column::UserId.eq(other.clone()));
                User { key: existing.one(&self.database).await?.ok_or(unknown)?.blocked_key, id: other }
            }
            found => found?,
        };
        if user.key == other.key {
            return Err(Error::invalid("you cannot block yourself"));
        }
        let set = |txn: Txn| async move {
            // Creating the pair's direct conversation locks the same users. So either the query below finds it, or it
            // is created after this commits.
            let erased = erased_among(&txn, [other.key].into()).await?;
            lock_users(&txn, [user.key, other.key].into_iter().filter(|key| !erased.contains(key))).await?;
            let direct = direct_between(user.key, other.key)
                .select_only()
                .column(conversation::Column::ConversationKey);
            if let Some(direct) = direct.into_tuple().one(&txn).await? {
                raise_member_version(&txn, direct).await?;
            }
            if !blocked {
                block::Entity::delete_by_id((user.key, other.key)).exec(&txn).await?;
                return Ok(Staged::default());
            }
            self.insert_block(&txn, user.key, other.key).await?;
            Pair::read(&txn, user, other).await?.block(&txn, &self.appender).await
        };
        self.appender.outbox.hand_over(self.database.transaction(set).await?);
        Ok(())
    }

    async fn insert_block(&self, txn: &Txn, user: UserKey, other: UserKey) -> Result<()> {
        let limit = self.settings.limits.user_blocks.signed();
        let others = block::Entity::find()
            .filter(block::Column::UserKey.eq(user))
            .filter(block::Column::BlockedKey.ne(other));
        if others.count(txn).await? as i64 >= limit {
            return Err(Error::LimitReached(format!("you can block at most {limit} users")));
        }
        let row = block::ActiveModel {
            user_key: Set(user),
            blocked_key: Set(other),
            created_at: Set(Timestamp::now()),
        };
        txn.defer_inserts([row], Some(keep_existing([block::Column::UserKey, block::Column::BlockedKey])));
        Ok(())
    }
}

/// Fails if either user has blocked the other. Used when a user starts a direct conversation with a name or metadata,
/// since that text would reach the other user.
pub async fn check_not_blocked(txn: &Txn, (one, other): (UserKey, UserKey)) -> Result<()> {
    let blocks = sql!("SELECT user_key FROM blocks WHERE (user_key, blocked_key) IN (..)");
    let blocks = txn.tuples::<UserKey>(blocks.among([(one, other), (other, one)])).await?;
    if blocks.is_empty() { Ok(()) } else { Err(BLOCKED) }
}

/// Fails if any of `others` has blocked the user who is adding them to a group or a channel. The caller must have
/// locked `others`, which excludes a concurrent block.
pub async fn check_may_add(txn: &Txn, adder: UserKey, others: &[UserKey]) -> Result<()> {
    let among = |others| {
        block::Entity::find()
            .filter(block::Column::BlockedKey.eq(adder))
            .filter(block::Column::UserKey.is_in(others))
            .all(txn)
    };
    if select_among(others.to_vec(), among).await?.is_empty() {
        return Ok(());
    }
    Err(Error::Forbidden(Reason::Blocked, "a user who is named here has blocked you"))
}

/// Each of these users paired with each user whom they have blocked. `limits.user_blocks` bounds them.
pub async fn blocks_by(conn: &Conn, users: Vec<UserKey>) -> Result<HashSet<(UserKey, UserKey)>> {
    let among = |users| block::Entity::find().filter(block::Column::UserKey.is_in(users)).all(conn);
    Ok(select_among(users, among).await?.iter().map(|row| (row.user_key, row.blocked_key)).collect())
}
