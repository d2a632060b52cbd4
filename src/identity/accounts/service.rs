//! Registration and login with a password.

use std::{net::IpAddr, sync::Arc};

use sea_orm::{EntityTrait, Set};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    passwords::Passwords,
    usernames::{check_is_free, find_account, skeletons},
};
use crate::{
    identity::{
        Identity,
        digest::sha256,
        lookup::user_ids,
        names::{index_name, named},
    },
    model::{Error, Reason, Result, Timestamp, User, UserId},
    platform::{RateLimit, Txn},
    schema::{account, user},
    text::{has_direction_control, username_keys},
};

const USERNAME_BYTES_MAX: usize = 64;
const PASSWORD_CHARACTERS_MIN: usize = 8;
const PASSWORD_BYTES_MAX: usize = 1024;

pub struct Accounts {
    pub(super) identity: Arc<Identity>,
    passwords: Passwords,
    pub addresses: RateLimit,
    /// Login attempts for one username from one address, whether or not the account exists.
    pub logins: RateLimit,
    /// The same from all addresses together. It is higher, so that one address cannot lock a user out.
    pub usernames: RateLimit,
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
    /// Good for one refresh, which may be repeated for a few seconds. Any later use ends this login.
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
                "too many tries for this username from this address",
            )
            .named("logins"),
            usernames: RateLimit::per_minute(
                limited,
                settings.username_tries_per_minute,
                "too many tries for this username",
            )
            .named("usernames"),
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
        let [username, visible] = &self.check(&credentials)?;
        if visible.is_empty() || has_direction_control(username) {
            return Err(Error::invalid(
                "username: must have a visible character, and no control of the text's direction",
            ));
        }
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
            check_is_free(&txn, name).await?;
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
                ..skeletons(name)
            };
            index_name(&txn, key, Some(name));
            txn.defer(account::Entity::insert(account));
            self.begin_login(&txn, User { key, id }).await
        };
        self.identity.database.transaction(register).await
    }

    /// An unknown username takes the same time and gets the same answer as a wrong password.
    pub async fn log_in(&self, credentials: Credentials, from: IpAddr) -> Result<Login> {
        let [_, username] = self.check(&credentials)?;
        let network = network_of(from);
        self.addresses.spend(network, 1)?;
        self.logins.spend(bucket_of(&format!("{network} {username}")), 1)?;
        self.usernames.spend(bucket_of(&username), 1)?;
        let account = find_account(&self.identity.database, &credentials.username).await?;
        let (key, hash) = account.map(|account| (account.user_key, account.password_hash)).unzip();
        let is_right = self.passwords.verify(&credentials.password, hash).await?;
        let wrong = || Error::Unauthenticated("the username or the password is wrong".to_owned());
        let key = key.filter(|_| is_right).ok_or_else(wrong)?;
        let id = user_ids(&self.identity.database, vec![key]).await?.remove(&key).ok_or_else(wrong)?;
        let user = &User { key, id };
        self.identity
            .database
            .transaction(|txn: Txn| async move { self.begin_login(&txn, user.clone()).await })
            .await
    }

    pub(super) fn check_enabled(&self) -> Result<()> {
        let off = Error::Forbidden(Reason::Setting, "built-in accounts are off; see `accounts.enabled`");
        if self.identity.settings.accounts.enabled { Ok(()) } else { Err(off) }
    }

    /// Validates the credentials' form, and returns the [`username_keys`].
    fn check(&self, Credentials { username, password }: &Credentials) -> Result<[String; 2]> {
        self.check_enabled()?;
        if password.len() > PASSWORD_BYTES_MAX {
            return Err(Error::invalid(format!("password: must have at most {PASSWORD_BYTES_MAX} bytes")));
        }
        let keys = username_keys(&username[..username.floor_char_boundary(USERNAME_BYTES_MAX)]);
        let fits = [username, &keys[0]].iter().all(|text| (1..=USERNAME_BYTES_MAX).contains(&text.len()));
        if !fits || keys[0].contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err(Error::invalid(format!(
                "username: must have 1 to {USERNAME_BYTES_MAX} bytes, and no spaces"
            )));
        }
        Ok(keys)
    }
}

/// The rate limit key for an address. IPv6 addresses are grouped by /64, because one customer usually has a whole one.
fn network_of(address: IpAddr) -> i64 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => (address.to_bits() >> 64) as i64,
    }
}

/// The rate limit key for a text.
fn bucket_of(text: &str) -> i64 {
    sha256(text).into_iter().fold(0, |key, byte| key << 8 | i64::from(byte))
}
