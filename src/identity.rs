//! Authenticates callers, and owns users, profiles, tokens, bans and built-in accounts. Start at
//! [`Identity::authenticate`].
//!
//! A user is created when they first present a valid token, or when the system first refers to their id.

mod accounts;
mod changes;
mod claims;
mod digest;
mod directory;
mod erasure;
mod jwks;
mod key_set;
mod keys;
mod lookup;
mod name_upgrade;
mod names;
mod profiles;
mod restrictions;
mod stamp;
mod user_search;
mod users;

use std::sync::Arc;

use jsonwebtoken::Algorithm;
use tokio_util::sync::CancellationToken;

pub use accounts::{Accounts, Credentials, Login, RefreshToken, username_of};
pub use keys::{IssuedToken, Keys};
pub use lookup::{BEING_ERASED, erased_among, lock_users, user_ids, user_keys};
pub use name_upgrade::NameUpgrade;
pub use profiles::{Profile, ProfileUpdate, profiles};
pub use stamp::TokenStamp;

use self::{
    claims::{Claims, refused},
    directory::UserCache,
    jwks::Jwks,
};
use crate::{
    config::Settings,
    model::{Caller, Error, Result, Timestamp, User, UserId},
    platform::Database,
};

const TOKEN_BYTES_MAX: usize = 16 << 10;

pub struct Identity {
    database: Database,
    settings: Arc<Settings>,
    keys: Keys,
    jwks: Option<Arc<Jwks>>,
    directory: UserCache,
}

/// An authenticated user, valid until their token expires.
pub struct SignedIn {
    pub user: User,
    pub pass: TokenStamp,
    pub expires_at: Timestamp,
}

impl Identity {
    pub fn new(database: Database, settings: Arc<Settings>, keys: Keys) -> anyhow::Result<Self> {
        let jwks = Jwks::new(&settings.jwks, database.clone())?.map(Arc::new);
        Ok(Self { database, settings, keys, jwks, directory: UserCache::default() })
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
        let Claims { user: id, name, issued_at, expires_at } = self.verify(token).await?;
        // Check restrictions before creating the user, or an old token would bring an erased user back.
        let pass = TokenStamp { issued_at };
        let known = self.find_any([&id]).await?.remove(&id);
        known.map_or(Ok(()), |known| known.check(pass))?;
        let user = match known.filter(|known| !known.erased) {
            Some(known) => User { key: known.key, id },
            None => self.ensure_one(id, name.as_deref()).await?,
        };
        Ok(SignedIn { pass, user, expires_at })
    }

    pub async fn issue_token(&self, id: UserId, ttl_seconds: Option<u64>) -> Result<IssuedToken> {
        let token = self.keys.issue(&id, None, ttl_seconds)?;
        self.ensure_one(id, None).await?;
        Ok(token)
    }

    pub async fn run_jwks(&self, stop: &CancellationToken) {
        match &self.jwks {
            Some(jwks) => jwks.run(stop).await,
            None => stop.cancelled().await,
        }
    }

    /// The result of the last fetch of the identity provider's keys, or `None` if there is no provider.
    pub fn provider_health(&self) -> Option<Result<()>> {
        self.jwks.as_ref().map(|jwks| jwks.health())
    }

    /// Verifies a JWT. Its algorithm selects the kind of key, so a public key is never used as an HMAC secret.
    async fn verify(&self, token: &str) -> Result<Claims> {
        if token.len() > TOKEN_BYTES_MAX {
            return Err(refused("it is longer than 16 KiB"));
        }
        match (jsonwebtoken::decode_header(token), &self.jwks) {
            (Ok(header), _) if header.alg == Algorithm::HS256 => self.keys.verify(token),
            (Ok(header), Some(jwks)) if !matches!(header.alg, Algorithm::HS384 | Algorithm::HS512) => {
                Box::pin(jwks.verify(token, &header)).await
            }
            (_, Some(_)) => Err(refused(
                "it is not a JWT whose `alg` is HS256, ES256, ES384, EdDSA, or of the RS or PS family",
            )),
            (_, None) => Err(refused("it is not a JWT whose `alg` is HS256, and `jwks.url` is not set")),
        }
    }
}
