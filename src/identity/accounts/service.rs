//! Registration and login with a password.

use std::{net::IpAddr, sync::Arc};

use sea_orm::{EntityTrait, Set};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{
    passwords::{Passwords, check_new_password, check_password_size, password_hash},
    usernames::{check_is_free, find_account, skeletons},
};
use crate::{
    actions::KeyUse,
    before_write::{Check, Replacement},
    config::Registration,
    identity::{
        Identity,
        digest::sha256,
        lookup::{lock_users, user_ids},
        names::{index_name, named},
        profiles::{Profile, profiles_by},
    },
    model::{ActionKind, Caller, Error, Reason, Result, Timestamp, User, UserId},
    platform::{RateLimit, Txn},
    schema::{account, user},
    text::{has_direction_control, username_keys},
};

const USERNAME_BYTES_MAX: usize = 64;

pub struct Accounts {
    pub(super) identity: Arc<Identity>,
    pub(super) passwords: Passwords,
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

    /// `key_use` is set if the caller is the system, which no rate limit or hook applies to.
    pub async fn register(
        &self,
        credentials: Credentials,
        from: IpAddr,
        key_use: Option<&KeyUse>,
    ) -> Result<Login> {
        self.check_enabled()?;
        if key_use.is_none() && self.identity.settings.accounts.registration == Registration::Closed {
            return Err(Error::Forbidden(Reason::Setting, "this app does not let users register"));
        }
        let [username, visible] = &self.check(&credentials)?;
        if visible.is_empty() || has_direction_control(username) {
            return Err(Error::invalid(
                "username: must have a visible character, and no control of the text's direction",
            ));
        }
        check_new_password(&credentials.password)?;
        let id = &UserId::generate();
        let typed = &credentials.username;
        if key_use.is_none() {
            self.addresses.spend(network_of(from), 1)?;
            self.registrations.spend(0, 1)?;
            if let Some(hook) = &self.identity.hook {
                // The profile shows the username, which cannot be replaced. So replacing the name counts as a refusal.
                let check = Check::of_registration(id, json!({"name": typed, "username": typed}));
                let is_renamed = |replacement: Replacement| {
                    Ok(replacement.name.apply(Some(typed.clone())).as_ref() != Some(typed))
                };
                if hook.check(check, is_renamed).await? == Some(true) {
                    return Err(Error::Refused("this app does not allow that username".to_owned()));
                }
            }
        }
        let hash = &self.passwords.hash(&credentials.password).await?;
        let register = |txn: Txn| async move {
            check_is_free(&txn, typed).await?;
            key_use.inspect(|key_use| key_use.action(ActionKind::Register).on_user(id).write(&txn));
            let user = user::ActiveModel {
                user_id: Set(id.clone()),
                created_at: Set(Timestamp::now()),
                ..named(Some(typed))
            };
            let key = user::Entity::insert(user).exec(&txn).await?.last_insert_id;
            let account = account::ActiveModel {
                user_key: Set(key),
                username: Set(username.clone()),
                password_hash: Set(hash.clone()),
                ..skeletons(typed)
            };
            index_name(&txn, key, Some(typed));
            txn.defer(account::Entity::insert(account));
            self.begin_login(&txn, User { key, id: id.clone() }).await
        };
        self.identity.database.transaction(register).await
    }

    /// An unknown username takes the same time and gets the same answer as a wrong password.
    pub async fn log_in(&self, credentials: Credentials, from: IpAddr) -> Result<Login> {
        let [_, username] = self.check(&credentials)?;
        self.count_try(&username, from)?;
        let account = find_account(&self.identity.database, &credentials.username).await?;
        let (key, hash) = account.map(|account| (account.user_key, account.password_hash)).unzip();
        let is_right = self.passwords.verify(&credentials.password, hash.clone()).await?;
        let wrong = || Error::Unauthenticated("the username or the password is wrong".to_owned());
        let key = key.filter(|_| is_right).ok_or_else(wrong)?;
        let id = user_ids(&self.identity.database, vec![key]).await?.remove(&key).ok_or_else(wrong)?;
        let user = &User { key, id };
        let hash = &hash;
        let log_in = |txn: Txn| async move {
            // The password may have been changed while it was being verified, which must end this login too.
            lock_users(&txn, [key]).await?;
            if password_hash(&txn, key).await? != *hash {
                return Err(wrong());
            }
            self.begin_login(&txn, user.clone()).await
        };
        self.identity.database.transaction(log_in).await
    }

    /// Returns the profile of the account with this username, if the caller may know of its user.
    pub async fn find_by_username(&self, caller: &Caller, username: &str) -> Result<Option<Profile>> {
        if !(1..=USERNAME_BYTES_MAX).contains(&username.len()) {
            return Err(Error::invalid(format!("username: must have 1 to {USERNAME_BYTES_MAX} bytes")));
        }
        let database = &self.identity.database;
        let found = Vec::from_iter(find_account(database, username).await?.map(|account| account.user_key));
        Ok(profiles_by(database, caller, user::Column::UserKey, found).await?.pop())
    }

    /// Counts one guess at a password against the rate limits.
    pub(super) fn count_try(&self, username: &str, from: IpAddr) -> Result<()> {
        let network = network_of(from);
        self.addresses.spend(network, 1)?;
        self.logins.spend(bucket_of(&format!("{network} {username}")), 1)?;
        self.usernames.spend(bucket_of(username), 1)
    }

    pub(super) fn check_enabled(&self) -> Result<()> {
        let off = Error::Forbidden(Reason::Setting, "built-in accounts are off; see `accounts.enabled`");
        if self.identity.settings.accounts.enabled { Ok(()) } else { Err(off) }
    }

    /// Validates the credentials' form, and returns the [`username_keys`].
    fn check(&self, Credentials { username, password }: &Credentials) -> Result<[String; 2]> {
        self.check_enabled()?;
        check_password_size("password", password)?;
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
