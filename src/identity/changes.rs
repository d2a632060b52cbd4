//! Writes to a user's row that every replica must learn of: bans, revocations, erasures and changes of tenant.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, Set};

use super::{digest::login_id, directory::UserRow, lookup::lock_users, stamp::TokenStamp};
use crate::{
    model::{Error, LoginId, Result, Timestamp, UserKey},
    platform::{StateKey, Txn, key_lists, sql},
    schema::{login, push_token, user},
};

/// Revokes the tokens and ends the logins of a user, except for the login `kept` if that has not ended already.
pub async fn revoke(txn: &Txn, user: UserKey, kept: Option<LoginId>) -> Result<()> {
    // Lock before reading the clock. Otherwise a concurrent refresh could sign a later token, commit first, and survive
    // the revocation.
    let revoked_at = lock_row(txn, user).await?.and_then(|row| row.tokens_revoked_at);
    // A replica whose clock is behind must not move the time back.
    let revoked_at = revoked_at.max(Some(Timestamp::now()));
    let logins = login::Entity::find().filter(login::Column::UserKey.eq(user)).all(txn).await?;
    let (live, ended): (Vec<_>, Vec<_>) =
        logins.into_iter().map(|login| login.family).partition(|family| Some(login_id(family)) == kept);
    end_logins(txn, user, ended);
    // A token that no login registered goes too.
    let is_of_no_login = push_token::Column::Login.is_null();
    txn.defer(
        push_token::Entity::delete_many().filter(push_token::Column::UserKey.eq(user)).filter(is_of_no_login),
    );
    let kept_login = Set(kept.filter(|_| !live.is_empty()));
    restrict(
        txn,
        user,
        user::ActiveModel { tokens_revoked_at: Set(revoked_at), kept_login, ..Default::default() },
    )
    .await
}

/// Deletes these logins of a user, and the push tokens that they registered.
pub fn end_logins(txn: &Txn, user: UserKey, families: impl IntoIterator<Item = Vec<u8>>) {
    for families in key_lists(families) {
        let tokens = push_token::Entity::delete_many().filter(push_token::Column::UserKey.eq(user));
        txn.defer(tokens.filter(push_token::Column::Login.is_in(families.clone())));
        txn.defer(login::Entity::delete_many().filter(login::Column::Family.is_in(families)));
    }
}

/// Locks the user, and checks their token against SQL, which a revocation reaches before it reaches the caches. Returns
/// the family of the token's login, if it is of a built-in account.
pub async fn lock_signed_in(txn: &Txn, user: UserKey, stamp: Option<&TokenStamp>) -> Result<Option<Vec<u8>>> {
    lock_users(txn, [user]).await?;
    let Some((stamp, row)) = stamp.zip(lock_row(txn, user).await?) else { return Ok(None) };
    row.known().check(stamp)?;
    let Some(id) = stamp.login else { return Ok(None) };
    let logins = login::Entity::find().filter(login::Column::UserKey.eq(user)).all(txn).await?;
    let family = logins.into_iter().map(|login| login.family).find(|family| login_id(family) == id);
    family.map(Some).ok_or(Error::TokenRevoked)
}

/// Updates the user's row and gives the change the next number, which replicas poll for. The lock on the counter makes
/// changes commit in numeric order.
pub async fn restrict(txn: &Txn, user: UserKey, columns: user::ActiveModel) -> Result<()> {
    lock_row(txn, user).await?;
    let raise = txn.dialect().on_conflict("value = CAST(value AS SIGNED) + 1");
    txn.execute(sql!(
        "INSERT INTO server_state (name, value) VALUES (?, '1') {raise}",
        StateKey::Restrictions.name()
    ))
    .await?;
    let columns = user::ActiveModel { restricted_in: Set(StateKey::Restrictions.get(txn).await?), ..columns };
    user::Entity::update_many().set(columns).filter(user::Column::UserKey.eq(user)).exec(txn).await?;
    Ok(())
}

pub async fn lock_row(txn: &Txn, user: UserKey) -> Result<Option<UserRow>> {
    Ok(user::Entity::find_by_id(user).lock_exclusive().into_partial_model().one(txn).await?)
}
