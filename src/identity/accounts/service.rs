//! Registration and login with a password.

use std::{net::IpAddr, sync::Arc};

use aws_lc_rs::digest::{SHA256, digest};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, Set};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use utoipa::ToSchema;

use super::passwords::Passwords;
use crate::{
    identity::{
        Identity,
        names::{fold, named},
    },
    model::{Error, Reason, Result, Timestamp, User, UserId, UserKey},
    platform::{Conn, RateLimit, Txn},
    schema::{account, user},
};

const USERNAME_BYTES_MAX: usize = 64;
const PASSWORD_CHARACTERS_MIN: usize = 8;
const PASSWORD_BYTES_MAX: usize = 1024;

pub struct Accounts {
    pub(super) identity: Arc<Identity>,
    passwords: Passwords,
    pub addresses: RateLimit,
    /// Login attempts per username, whether or not the account exists.
    pub logins: RateLimit,
    pub registrations: RateLimit,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    /// Up to 64 bytes without spaces, in any case.
    username: String,
    /// At least 8 characters.
    password: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RefreshToken {
    pub(super) refresh_token: String,
}

#[derive(Serialize, ToSchema)]
pub struct Login {
    pub user: UserId,
    pub(super) token: String,
    pub(super) expires_at: Timestamp,
    /// Good for one use. A second ends this login.
    pub(super) refresh_token: String,
}

impl Accounts {
    pub fn new(identity: Arc<Identity>) -> Self {
        let limited = identity.settings.limits.rate;
        let settings = &identity.settings.accounts;
        Self {
            passwords: Passwords::default(),
            addresses: RateLimit::per_minute(
                limited,
                settings.address_tries_per_minute,
                "too many tries from this address",
            )
            .named("addresses"),
            logins: RateLimit::per_minute(
                limited,
                settings.logins_per_minute,
                "too many tries for this username",
            )
            .named("logins"),
            registrations: RateLimit::per_minute(
                limited,
                settings.registrations_per_minute,
                "too many registrations",
            )
            .named("registrations"),
            identity,
        }
    }

    pub async fn register(&self, credentials: Credentials, from: IpAddr) -> Result<Login> {
        let username = &self.check(&credentials)?;
        if credentials.password.chars().count() < PASSWORD_CHARACTERS_MIN {
            return Err(Error::invalid(format!(
                "password: must have at least {PASSWORD_CHARACTERS_MIN} characters"
            )));
        }
        self.addresses.spend(network_of(from), 1)?;
        self.registrations.spend(0, 1)?;
        let name = &credentials.username;
        let hash = &self.passwords.hash(&credentials.password).await?;
        let register = |txn: Txn| async move {
            if account::Entity::find()
                .filter(account::Column::Username.eq(username))
                .one(&txn)
                .await?
                .is_some()
            {
                return Err(Error::Conflict("that username is taken"));
            }
            let id = UserId::generate();
            let user = user::ActiveModel {
                user_id: Set(id.clone()),
                created_at: Set(Timestamp::now()),
                ..named(Some(name))
            };
            let key = user::Entity::insert(user).exec(&txn).await?.last_insert_id;
            let account = account::ActiveModel {
                user_key: Set(key),
                username: Set(username.clone()),
                password_hash: Set(hash.clone()),
            };
            txn.defer(account::Entity::insert(account));
            self.begin_login(&txn, User { key, id }).await
        };
        self.identity.database.transaction(register).await
    }

    /// An unknown username takes the same time and gets the same answer as a wrong password.
    pub async fn log_in(&self, credentials: Credentials, from: IpAddr) -> Result<Login> {
        let username = self.check(&credentials)?;
        let bucket = sha256(&username).into_iter().fold(0, |key: i64, byte| key << 8 | i64::from(byte));
        self.addresses.spend(network_of(from), 1)?;
        self.logins.spend(bucket, 1)?;
        let account = account::Entity::find()
            .inner_join(user::Entity)
            .select_only()
            .columns([user::Column::UserKey, user::Column::UserId])
            .column(account::Column::PasswordHash)
            .filter(account::Column::Username.eq(username));
        let account: Option<(UserKey, UserId, String)> =
            account.into_tuple().one(&self.identity.database).await?;
        let (user, hash) = account.map(|(key, id, hash)| (User { key, id }, hash)).unzip();
        let is_right = self.passwords.verify(&credentials.password, hash).await?;
        let wrong = || Error::Unauthenticated("the username or the password is wrong".to_owned());
        let user = &user.filter(|_| is_right).ok_or_else(wrong)?;
        self.identity
            .database
            .transaction(|txn: Txn| async move { self.begin_login(&txn, user.clone()).await })
            .await
    }

    pub(super) fn check_enabled(&self) -> Result<()> {
        let off = Error::Forbidden(Reason::Setting, "built-in accounts are off; see `accounts.enabled`");
        if self.identity.settings.accounts.enabled { Ok(()) } else { Err(off) }
    }

    /// Validates the credentials' form, and returns the normalised username that is stored.
    fn check(&self, Credentials { username, password }: &Credentials) -> Result<String> {
        self.check_enabled()?;
        if password.len() > PASSWORD_BYTES_MAX {
            return Err(Error::invalid(format!("password: must have at most {PASSWORD_BYTES_MAX} bytes")));
        }
        let folded = fold(&username.nfkc().take(2 * USERNAME_BYTES_MAX).collect::<String>());
        let fits = [username, &folded].iter().all(|text| (1..=USERNAME_BYTES_MAX).contains(&text.len()));
        if !fits || folded.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err(Error::invalid(format!(
                "username: must have 1 to {USERNAME_BYTES_MAX} bytes, and no spaces"
            )));
        }
        Ok(folded)
    }
}

/// The user's normalised (lower case) username, or `None` if they have no built-in account.
pub async fn username_of(conn: &Conn, user: UserKey) -> Result<Option<String>> {
    Ok(account::Entity::find_by_id(user).one(conn).await?.map(|account| account.username))
}

/// The rate limit key for an address. IPv6 addresses are grouped by /64, because one customer usually has a whole one.
fn network_of(address: IpAddr) -> i64 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => (address.to_bits() >> 64) as i64,
    }
}

pub fn sha256(text: &str) -> Vec<u8> {
    digest(&SHA256, text.as_bytes()).as_ref().to_vec()
}
