//! The steps of erasing a user that change their `users` row. `admin` deletes the rest of their data.

use sea_orm::{ColumnTrait, EntityTrait, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect, Set};

use super::{
    Identity,
    changes::{lock_row, restrict, revoke},
    directory::UserRow,
    names::{index_name, named},
};
use crate::{
    actions::KeyUse,
    model::{ActionKind, Error, Result, Tenant, Timestamp, User, UserId, UserKey},
    platform::Txn,
    schema::{account, user},
};

/// How long an erasure waits after it begins, so that earlier transactions have ended. No transaction lasts this long.
const ERASURE_DELAY_MILLIS: i64 = 4000;

impl Identity {
    /// Marks the user for erasure. From then on they cannot sign in, and no request can refer to them. This is
    /// idempotent until the erasure has finished.
    pub async fn begin_erasure(&self, key_use: &KeyUse, id: UserId) -> Result<()> {
        let id = &id;
        let begin = |txn: Txn| async move {
            let user = user::Entity::find()
                .filter(user::Column::UserId.eq(id.clone()))
                .filter(user::Column::ErasedAt.is_null());
            let user = user.lock_exclusive().into_partial_model::<UserRow>().one(&txn).await?;
            let user = user.ok_or_else(|| Error::UserNotFound(id.clone()))?;
            key_use.action(ActionKind::Erase).on_user(id).write(&txn);
            revoke(&txn, user.user_key, None).await?;
            account::Entity::delete_by_id(user.user_key).exec(&txn).await?;
            let begun_at = Set(user.erasure_begun_at.or(Some(Timestamp::now())));
            restrict(
                &txn,
                user.user_key,
                user::ActiveModel { erasure_begun_at: begun_at, ..Default::default() },
            )
            .await
        };
        self.database.transaction(begin).await?;
        self.await_revocation().await
    }

    /// Returns the users pending erasure, oldest first. It omits erasures so recent that a transaction from before
    /// their start could still be running.
    pub async fn erasures(&self) -> Result<Vec<User>> {
        let settled = Timestamp::now().millis() - ERASURE_DELAY_MILLIS;
        let users = user::Entity::find()
            .select_only()
            .columns([user::Column::UserKey, user::Column::UserId])
            .filter(user::Column::ErasureBegunAt.between(1, settled))
            .order_by_asc(user::Column::ErasureBegunAt)
            .limit(10_000);
        Ok(users
            .into_tuple()
            .all(&self.database)
            .await?
            .into_iter()
            .map(|(key, id)| User { key, id })
            .collect())
    }

    pub async fn is_being_erased(&self, user: UserKey) -> Result<bool> {
        Ok(user::Entity::find_by_id(user)
            .filter(user::Column::ErasureBegunAt.gt(0))
            .count(&self.database)
            .await?
            > 0)
    }

    pub async fn erasure_count(&self) -> Result<i64> {
        Ok(user::Entity::find().filter(user::Column::ErasureBegunAt.gt(0)).count(&self.database).await?
            as i64)
    }

    /// Clears the profile. The id, the revocation time and any ban are kept, or a user could lift a ban by asking to be
    /// erased.
    pub async fn blank_profile(&self, user: UserKey) -> Result<()> {
        let blank = |txn: Txn| async move {
            let blank = user::Entity::update_many()
                .set(user::ActiveModel { avatar_url: Set(None), metadata: Set(None), ..named(None) })
                .filter(user::Column::UserKey.eq(user))
                .filter(user::Column::ErasureBegunAt.gt(0));
            if blank.exec(&txn).await?.rows_affected > 0 {
                index_name(&txn, user, None);
            }
            Ok(())
        };
        self.database.transaction(blank).await
    }

    pub async fn finish_erasure(&self, user: UserKey) -> Result<()> {
        let finish = |txn: Txn| async move {
            if lock_row(&txn, user).await?.is_none_or(|row| row.erasure_begun_at.is_none()) {
                return Ok(());
            }
            let erased = user::ActiveModel {
                erased_at: Set(Some(Timestamp::now())),
                erasure_begun_at: Set(None),
                tenant: Set(Tenant::default()),
                ..Default::default()
            };
            restrict(&txn, user, erased).await
        };
        self.database.transaction(finish).await?;
        self.refresh_restrictions().await
    }
}
