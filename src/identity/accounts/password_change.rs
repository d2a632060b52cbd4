//! Changes a password: a user's own, or as the system anyone's.

use std::net::IpAddr;

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, sea_query::Expr};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    passwords::{check_new_password, check_password_size, password_hash},
    service::Accounts,
};
use crate::{
    actions::KeyUse,
    cluster::TENANTS_AND_RETENTION,
    identity::{changes::revoke, lookup::lock_users, stamp::TokenStamp},
    model::{ActionKind, Caller, Error, Reason, Result, UserId},
    platform::Txn,
    schema::account,
    text::username_keys,
};

/// It is not a 401, which would tell a client that its token is at fault.
const WRONG: Error = Error::Forbidden(Reason::Password, "the current password is wrong");

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PasswordChange {
    /// At least 8 characters.
    password: String,
    /// Required unless the caller is the system.
    current_password: Option<String>,
}

impl Accounts {
    /// Sets the password, and voids all the user's tokens and logins except the login that `token` belongs to.
    /// `key_use` is set if the caller is the system.
    pub async fn change_password(
        &self,
        (caller, token, key_use): (&Caller, Option<&TokenStamp>, Option<&KeyUse>),
        from: IpAddr,
        id: UserId,
        PasswordChange { password, current_password }: PasswordChange,
    ) -> Result<()> {
        self.check_enabled()?;
        if caller.user().is_some_and(|user| user.id != id) {
            return Err(Error::Forbidden(Reason::Role, "you can change only your own password"));
        }
        check_new_password(&password)?;
        if caller.user().is_some() && current_password.is_none() {
            return Err(Error::invalid("current_password: required to change your own password"));
        }
        // An older replica would void the kept login's tokens, and would not clear its exemption in a later revocation.
        self.identity.features.require(TENANTS_AND_RETENTION, "changing a password")?;
        let database = &self.identity.database;
        let user = &self.identity.get(caller, id).await?;
        let no_account = || Error::NotFound(format!("the user \"{}\" has no built-in account", user.id));
        let account = account::Entity::find_by_id(user.key).one(database).await?.ok_or_else(no_account)?;
        let verified = &current_password.as_ref().map(|_| account.password_hash);
        if let Some(current) = &current_password {
            check_password_size("current_password", current)?;
            if caller.payer().is_some() {
                self.count_try(&username_keys(&account.username)[1], from)?;
            }
            if !self.passwords.verify(current, verified.clone()).await? {
                return Err(WRONG);
            }
        }
        let hash = &self.passwords.hash(&password).await?;
        let change = |txn: Txn| async move {
            lock_users(&txn, [user.key]).await?;
            if verified.is_some() && password_hash(&txn, user.key).await? != *verified {
                return Err(WRONG);
            }
            let update =
                account::Entity::update_many().col_expr(account::Column::PasswordHash, Expr::value(hash));
            txn.defer(update.filter(account::Column::UserKey.eq(user.key)));
            key_use
                .inspect(|key_use| key_use.action(ActionKind::ResetPassword).on_user(&user.id).write(&txn));
            revoke(&txn, user.key, token.and_then(|token| token.login)).await
        };
        database.transaction(change).await?;
        self.identity.await_revocation().await
    }
}
