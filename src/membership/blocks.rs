//! A block stops direct messages both ways. It is part of the pair's snapshot, so a send pays nothing for it.
//! It also hides the blocker's activity from the blocked user, who cannot add them to any conversation.

use sea_orm::FromQueryResult;
use serde::Serialize;
use utoipa::ToSchema;

use super::Membership;
use crate::{
    identity::{erased_among, keys_of, lock_users},
    journal::raise_member_version,
    model::{ConversationKey, Cursor, Error, Limit, Page, Reason, Result, Timestamp, User, UserId, UserKey},
    platform::{Txn, sql},
};

pub(super) const BLOCKED: Error = Error::Forbidden(Reason::Blocked, "one of you has blocked the other");

#[derive(Serialize, ToSchema, FromQueryResult)]
pub struct Block {
    #[serde(skip)]
    blocked_key: UserKey,
    user: UserId,
    created_at: Timestamp,
}

impl Membership {
    pub async fn blocks(&self, user: &User, cursor: Option<&Cursor>, limit: Limit) -> Result<Page<Block>> {
        let query = sql!(
            "SELECT b.blocked_key, u.user_id AS user, b.created_at FROM blocks b LEFT JOIN users u ON u.user_key = b.blocked_key \
             WHERE b.user_key = ? AND b.blocked_key > ? ORDER BY b.blocked_key LIMIT ?",
            user.key,
            Cursor::position::<i64>(cursor)?.unwrap_or(0),
            limit.probe()
        );
        Ok(Page::from_probe(
            self.database.rows(query).await?,
            limit,
            |block: &Block| block.blocked_key.0,
            |block| block,
        ))
    }

    /// Bounded by `limits.user_blocks`.
    pub async fn blocked_by(&self, user: UserKey) -> Result<Vec<UserKey>> {
        self.database.tuples(sql!("SELECT blocked_key FROM blocks WHERE user_key = ?", user)).await
    }

    /// Safe to repeat. It is no event, since the other user must not be told.
    pub async fn set_blocked(&self, user: &User, other: UserId, blocked: bool) -> Result<()> {
        // A block outlives its target's erasure, and must still be able to go.
        let known =
            if blocked { None } else { keys_of(&self.database, [other.clone()]).await?.remove(&other) };
        let (user, other) = match known {
            Some(other) => (user.key, other),
            None => (user.key, self.identity.get(other).await?.key),
        };
        if user == other {
            return Err(Error::invalid("you cannot block yourself"));
        }
        let set = |txn: Txn| async move {
            // Creating their conversation takes these locks too, so it is either found below or comes later.
            let erased = erased_among(&txn, [other].into()).await?;
            lock_users(&txn, [user, other].into_iter().filter(|key| !erased.contains(key))).await?;
            if blocked {
                self.insert_block(&txn, user, other).await?;
            } else {
                txn.execute(sql!("DELETE FROM blocks WHERE user_key = ? AND blocked_key = ?", user, other))
                    .await?;
            }
            let pair = sql!(
                "SELECT conversation_key FROM conversations WHERE pair_low = ? AND pair_high = ?",
                user.min(other),
                user.max(other)
            );
            match txn.tuple::<ConversationKey>(pair).await? {
                Some(conversation) => raise_member_version(&txn, conversation).await,
                None => Ok(()),
            }
        };
        self.database.transaction(set).await
    }

    async fn insert_block(&self, txn: &Txn, user: UserKey, other: UserKey) -> Result<()> {
        let limit = self.settings.limits.user_blocks.signed();
        let others = sql!("SELECT COUNT(*) FROM blocks WHERE user_key = ? AND blocked_key <> ?", user, other);
        if txn.tuple(others).await? >= Some(limit) {
            return Err(Error::LimitReached(format!("you can block at most {limit} users")));
        }
        let keep = txn.dialect().on_conflict("created_at = created_at");
        let insert = sql!(
            "INSERT INTO blocks (user_key, blocked_key, created_at) VALUES (?, ?, ?) {keep}",
            user,
            other,
            Timestamp::now()
        );
        txn.execute(insert).await.map(drop)
    }
}

/// For a user who starts a direct conversation with a name or metadata, which would reach the other.
pub(super) async fn check_not_blocked(txn: &Txn, (one, other): (UserKey, UserKey)) -> Result<()> {
    let blocks = sql!("SELECT user_key FROM blocks WHERE (user_key, blocked_key) IN (..)");
    let blocks = txn.tuples::<UserKey>(blocks.among([(one, other), (other, one)])).await?;
    if blocks.is_empty() { Ok(()) } else { Err(BLOCKED) }
}

/// For a user who puts others in a group or a channel. The others must be locked, as setting a block locks them.
pub(super) async fn check_may_add(txn: &Txn, adder: UserKey, others: &[UserKey]) -> Result<()> {
    let blocks = sql!("SELECT user_key FROM blocks WHERE blocked_key = ? AND user_key IN (..)", adder);
    if txn.tuples::<UserKey>(blocks.among(others.to_vec())).await?.is_empty() {
        return Ok(());
    }
    Err(Error::Forbidden(Reason::Blocked, "a user who is named here has blocked you"))
}
