//! Refresh token rotation with reuse detection. A token is `FAMILY.SECRET`: the family identifies the login and never
//! changes, and the secret changes on each refresh.
//!
//! Only someone who has held one of a login's tokens knows its family. So a known family with any secret but the latest
//! means that a token was reused, however old it is, and one row per login is enough to detect that.
//!
//! Each secret is derived from the one before, with a key that only the server has. A client that lost the answer to a
//! refresh can therefore repeat it, and gets the same token, although only a hash of that token is stored.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, Set, sea_query::OnConflict};

use super::service::{Accounts, Login, RefreshToken};
use crate::{
    identity::{
        changes::{end_logins, lock_row},
        digest::{login_id, sha256},
        directory::UserRow,
        lookup::lock_users,
        stamp::check_not_banned,
    },
    model::{Error, Result, Timestamp, User, random_token},
    platform::Txn,
    schema::{login, user},
};

const PART_LENGTH: usize = 32;

impl Accounts {
    /// Exchanges a refresh token for new tokens. `owner` is the result of [`Accounts::owner`].
    pub async fn refresh(&self, owner: Option<User>, given: RefreshToken) -> Result<Login> {
        let (family, secret) = parts(&given);
        let user = &owner.ok_or_else(unknown)?;
        let next = &self.successor(&given);
        let settings = &self.identity.settings.accounts;
        let is_recent = |login: &login::Model| {
            let refreshed_at = login.expires_at.minus(settings.refresh_seconds.get());
            // The time can seem to be in the future if `refresh_seconds` has been lowered since.
            let age = Timestamp::now().millis().abs_diff(refreshed_at.millis());
            Duration::from_millis(age) < Duration::from_secs(settings.refresh_grace_seconds.into())
        };
        let is_recent = &is_recent;
        // The inner `Result` carries an error that must still commit: reusing a token ends the login.
        let refresh = |txn: Txn| async move {
            lock_users(&txn, [user.key]).await?;
            let login = login::Entity::find_by_id(sha256(family)).lock_exclusive().one(&txn).await?;
            match login.ok_or_else(unknown)? {
                login if login.expires_at <= Timestamp::now() => Err(Error::TokenExpired),
                login if login.latest == sha256(secret) => {
                    self.store_secret(&txn, user, family, next);
                    self.issue(&txn, user.clone(), family, next).await.map(Ok)
                }
                login if login.latest == sha256(next) && is_recent(&login) => {
                    self.issue(&txn, user.clone(), family, next).await.map(Ok)
                }
                login => {
                    end_logins(&txn, user.key, [login.family]);
                    Ok(Err(Error::TokenRevoked))
                }
            }
        };
        self.identity.database.transaction(refresh).await?
    }

    /// Ends a login. This is idempotent. The last access token stays valid until it expires.
    pub async fn log_out(&self, given: RefreshToken) -> Result<()> {
        let (family, _) = parts(&given);
        let end = |txn: Txn| async move {
            let Some(login) = login::Entity::find_by_id(sha256(family)).one(&txn).await? else {
                return Ok(());
            };
            // A push token that is being registered must not outlive the login.
            lock_row(&txn, login.user_key).await?;
            end_logins(&txn, login.user_key, [login.family]);
            Ok(())
        };
        self.identity.database.transaction(end).await
    }

    /// Looks up the user whom a refresh token belongs to. Call this before refreshing or logging out: it is only a
    /// read, so an unknown token never competes with writes.
    pub async fn owner(&self, given: &RefreshToken) -> Result<Option<User>> {
        self.check_enabled()?;
        let (family, _) = parts(given);
        let owner = login::Entity::find_by_id(sha256(family))
            .inner_join(user::Entity)
            .select_only()
            .columns([user::Column::UserKey, user::Column::UserId]);
        Ok(owner.into_tuple().one(&self.identity.database).await?.map(|(key, id)| User { key, id }))
    }

    /// Starts a login. A user may have `limits.user_devices` logins, and the least recently used are deleted to make
    /// room.
    pub(super) async fn begin_login(&self, txn: &Txn, user: User) -> Result<Login> {
        lock_users(txn, [user.key]).await?;
        let others = login::Entity::find()
            .filter(login::Column::UserKey.eq(user.key))
            .order_by_desc(login::Column::ExpiresAt);
        let excess =
            others.all(txn).await?.into_iter().skip(self.identity.settings.limits.user_devices.get() - 1);
        end_logins(txn, user.key, excess.map(|login| login.family));
        let (family, secret) = (random_token(PART_LENGTH), random_token(PART_LENGTH));
        self.store_secret(txn, &user, &family, &secret);
        self.issue(txn, user, &family, &secret).await
    }

    fn successor(&self, given: &RefreshToken) -> String {
        let key = self.identity.keys.derive("refresh tokens");
        BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&key, given.refresh_token.as_bytes()))
    }

    fn store_secret(&self, txn: &Txn, user: &User, family: &str, secret: &str) {
        let login = login::ActiveModel {
            family: Set(sha256(family)),
            latest: Set(sha256(secret)),
            user_key: Set(user.key),
            expires_at: Set(Timestamp::now().plus(self.identity.settings.accounts.refresh_seconds.get())),
        };
        let mut rotate = OnConflict::column(login::Column::Family);
        rotate.update_columns([login::Column::Latest, login::Column::ExpiresAt]);
        txn.defer(login::Entity::insert(login).on_conflict(rotate));
    }

    /// Issues an access token. The caller must hold the user's lock, so that a concurrent revocation either commits
    /// first or gets a time later than the new token's `iat`.
    async fn issue(&self, txn: &Txn, user: User, family: &str, secret: &str) -> Result<Login> {
        let row = user::Entity::find_by_id(user.key).into_partial_model::<UserRow>().one(txn).await?;
        check_not_banned(row.and_then(|row| row.banned_until))?;
        let seconds = self.identity.settings.accounts.token_seconds.get() as u64;
        let issued = self.identity.keys.issue_for_login(&user.id, login_id(&sha256(family)), seconds)?;
        let refresh_token = format!("{family}.{secret}");
        Ok(Login { user: user.id, token: issued.token, expires_at: issued.expires_at, refresh_token })
    }
}

fn parts(given: &RefreshToken) -> (&str, &str) {
    given.refresh_token.split_once('.').unwrap_or_default()
}

fn unknown() -> Error {
    Error::Unauthenticated("the refresh token is not known, or its login has ended".to_owned())
}
