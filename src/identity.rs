//! Who is calling: tokens, the admin key, users and their profiles. Start at [`Identity::authenticate`].
//!
//! A user exists from their first valid token, or from when the system first names them.

mod bans;
mod keys;
mod profiles;
mod users;

use std::sync::Arc;

use moka::sync::Cache;
use tokio::sync::watch;

pub use keys::{IssuedToken, Keys};
pub use profiles::{Profile, ProfileUpdate};
pub use users::{keys_of, lock_users};

use self::bans::Bans;
use crate::{
    config::Settings,
    model::{Caller, Error, Result, Timestamp, User, UserId, UserKey},
    platform::Database,
};

const CACHED_USERS: u64 = 200_000;

pub struct Identity {
    database: Database,
    settings: Arc<Settings>,
    keys: Keys,
    /// A user's key never changes, so an entry is never stale.
    user_keys: Cache<UserId, UserKey>,
    bans: watch::Sender<Bans>,
}

/// A user, for as long as their token lasts.
pub struct SignedIn {
    pub user: User,
    pub expires_at: Timestamp,
}

impl Identity {
    pub fn new(database: Database, settings: Arc<Settings>, keys: Keys) -> Self {
        Self { database, settings, keys, user_keys: Cache::new(CACHED_USERS), bans: watch::Sender::default() }
    }

    /// Accepts the admin key or a user's token.
    pub async fn authenticate(&self, bearer: &str) -> Result<Caller> {
        if self.keys.is_admin_key(bearer) {
            return Ok(Caller::System);
        }
        Ok(Caller::User(self.sign_in(bearer).await?.user))
    }

    /// Accepts only a user's token.
    pub async fn sign_in(&self, token: &str) -> Result<SignedIn> {
        if self.keys.is_admin_key(token) {
            return Err(Error::Unauthenticated("the admin key is not a user's token".to_owned()));
        }
        let claims = self.keys.verify(token)?;
        let user = self.ensure_one(claims.user, claims.name.as_deref()).await?;
        self.bans.borrow().check(user.key)?;
        Ok(SignedIn { user, expires_at: claims.expires_at })
    }

    pub async fn issue_token(&self, id: UserId, ttl_seconds: Option<u64>) -> Result<IssuedToken> {
        let token = self.keys.issue(&id, None, ttl_seconds)?;
        self.ensure_one(id, None).await?;
        Ok(token)
    }
}
