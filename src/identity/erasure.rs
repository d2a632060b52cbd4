//! The first and the last step of erasing a user. `admin` takes those between.

use super::{
    Identity,
    restrictions::{restrict, revoke},
};
use crate::{
    model::{Error, Result, Timestamp, User, UserId, UserKey},
    platform::{Txn, sql},
};

/// Longer than any transaction.
const SETTLING_MILLIS: i64 = 4000;

impl Identity {
    /// From here on the user can neither sign in nor be named. Safe to repeat until the erasure has finished.
    pub async fn begin_erasure(&self, id: UserId) -> Result<()> {
        let id = &id;
        let begin = |txn: Txn| async move {
            let lock = txn.dialect().for_update();
            let user =
                sql!("SELECT user_key FROM users WHERE user_id = ? AND erased_at IS NULL {lock}", id.clone());
            let user: UserKey = txn.tuple(user).await?.ok_or_else(|| Error::UserNotFound(id.clone()))?;
            revoke(&txn, user).await?;
            txn.execute(sql!("DELETE FROM accounts WHERE user_key = ?", user)).await?;
            restrict(
                &txn,
                user,
                "erasure_begun_at = COALESCE(erasure_begun_at, ?)",
                [Timestamp::now().into()],
            )
            .await
        };
        self.database.transaction(begin).await?;
        self.settle_revocation().await
    }

    /// The erasures that have waited longest, of those that no transaction from before their start can outlast.
    pub async fn erasures(&self) -> Result<Vec<User>> {
        let query = sql!(
            "SELECT user_key, user_id FROM users WHERE erasure_begun_at BETWEEN 1 AND ? ORDER BY erasure_begun_at LIMIT 10000",
            Timestamp::now().millis() - SETTLING_MILLIS
        );
        Ok(self.database.tuples(query).await?.into_iter().map(|(key, id)| User { key, id }).collect())
    }

    pub async fn is_being_erased(&self, user: UserKey) -> Result<bool> {
        let query = sql!("SELECT user_key FROM users WHERE user_key = ? AND erasure_begun_at > 0", user);
        Ok(self.database.tuple::<UserKey>(query).await?.is_some())
    }

    pub async fn erasure_count(&self) -> Result<i64> {
        let count = sql!("SELECT COUNT(*) FROM users WHERE erasure_begun_at > 0");
        Ok(self.database.tuple(count).await?.unwrap_or(0))
    }

    /// Leaves the id, the revocation and any ban, which would otherwise be lifted by asking to be erased.
    pub async fn blank_profile(&self, user: UserKey) -> Result<()> {
        let blank = |txn: Txn| async move {
            let columns = "name = NULL, name_folded = NULL, avatar_url = NULL, metadata = NULL";
            txn.execute(sql!("UPDATE users SET {columns} WHERE user_key = ? AND erasure_begun_at > 0", user))
                .await
        };
        self.database.transaction(blank).await.map(drop)
    }

    pub async fn finish_erasure(&self, user: UserKey) -> Result<()> {
        let finish = |txn: Txn| async move {
            // MySQL assigns from left to right, so `erased_at` must come first.
            let end = "erased_at = CASE WHEN erasure_begun_at > 0 THEN ? ELSE erased_at END, erasure_begun_at = NULL";
            restrict(&txn, user, end, [Timestamp::now().into()]).await
        };
        self.database.transaction(finish).await?;
        self.refresh_restrictions().await
    }
}
