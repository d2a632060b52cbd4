//! Usernames and passwords, for an app that has no sign-in of its own. They end in the same tokens as any other.

mod logins;
mod passwords;

use std::{net::IpAddr, sync::Arc};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use utoipa::ToSchema;

pub(super) use logins::end_logins;

use self::passwords::Passwords;
use super::{Identity, profiles::fold};
use crate::{
    model::{Error, Reason, Result, Timestamp, User, UserId, UserKey},
    platform::{RateLimit, Txn, sql},
};

const USERNAME_BYTES_MAX: usize = 64;
const PASSWORD_CHARACTERS_MIN: usize = 8;
const PASSWORD_BYTES_MAX: usize = 1024;

pub struct Accounts {
    identity: Arc<Identity>,
    passwords: Passwords,
    pub addresses: RateLimit,
    /// By username, whether or not it exists.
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
    refresh_token: String,
}

#[derive(Serialize, ToSchema)]
pub struct Login {
    pub user: UserId,
    token: String,
    expires_at: Timestamp,
    /// Good for one use. A second ends this login.
    refresh_token: String,
}

impl Accounts {
    pub fn new(identity: Arc<Identity>) -> Self {
        let (limited, settings) = (identity.settings.limits.rate, &identity.settings.accounts);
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
        let (name, hash) = (&credentials.username, &self.passwords.hash(&credentials.password).await?);
        let register = |txn: Txn| async move {
            let taken = sql!("SELECT user_key FROM accounts WHERE username = ?", username.clone());
            if txn.tuple::<UserKey>(taken).await?.is_some() {
                return Err(Error::Conflict("that username is taken"));
            }
            let id = UserId::generate();
            let user = sql!(
                "INSERT INTO users (user_id, name, name_folded, created_at) VALUES (?, ?, ?, ?)",
                id.clone(),
                name.clone(),
                fold(name),
                Timestamp::now()
            );
            let key = UserKey(txn.insert_one(user).await?);
            let account = [key.into(), username.clone().into(), hash.clone().into()];
            txn.insert("accounts (user_key, username, password_hash)", [account], "");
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
        let account = sql!(
            "SELECT a.user_key, u.user_id, a.password_hash FROM accounts a JOIN users u ON u.user_key = a.user_key \
             WHERE a.username = ?",
            username
        );
        let account: Option<(UserKey, UserId, String)> = self.identity.database.tuple(account).await?;
        let (user, hash) = account.map(|(key, id, hash)| (User { key, id }, hash)).unzip();
        let is_right = self.passwords.verify(&credentials.password, hash).await?;
        let wrong = || Error::Unauthenticated("the username or the password is wrong".to_owned());
        let user = &user.filter(|_| is_right).ok_or_else(wrong)?;
        self.identity
            .database
            .transaction(|txn: Txn| async move { self.begin_login(&txn, user.clone()).await })
            .await
    }

    /// As it was registered, in lower case.
    pub async fn username(&self, user: UserKey) -> Result<Option<String>> {
        self.identity.database.tuple(sql!("SELECT username FROM accounts WHERE user_key = ?", user)).await
    }

    fn check_enabled(&self) -> Result<()> {
        let off = Error::Forbidden(Reason::Setting, "built-in accounts are off; see `accounts.enabled`");
        if self.identity.settings.accounts.enabled { Ok(()) } else { Err(off) }
    }

    /// Returns the username in the one form in which it is stored.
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

/// One IPv6 customer has a whole /64.
fn network_of(address: IpAddr) -> i64 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => (address.to_bits() >> 64) as i64,
    }
}

fn sha256(text: &str) -> Vec<u8> {
    digest(&SHA256, text.as_bytes()).as_ref().to_vec()
}
