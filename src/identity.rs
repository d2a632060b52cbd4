//! Authenticates callers, and owns users, profiles, tenants, tokens, API keys, bans and built-in accounts. Start at
//! [`Identity::sign_in`].
//!
//! A user is created when they first present a valid token, or when the system first refers to their id.

mod accounts;
mod api_keys;
mod candidates;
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
mod profile_update;
mod profiles;
mod restrictions;
mod sign_in;
mod stamp;
mod tenants;
mod user_search;
mod users;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use accounts::{Accounts, Credentials, Login, PasswordChange, RefreshToken};
pub use api_keys::{ApiKey, ApiKeys};
pub use candidates::Candidate;
pub use changes::lock_signed_in;
pub use keys::{IssuedToken, Keys};
pub use lookup::{
    BEING_ERASED, erased_among, lock_unless_erased, lock_users, user_ids, user_keys, user_names,
};
pub use name_upgrade::NameUpgrade;
pub use profile_update::ProfileUpdate;
pub use profiles::{Profile, profiles};
pub use sign_in::SignedIn;
pub use stamp::TokenStamp;
pub use tenants::{TenantUser, check_belong, reachable_by, reachable_users};

use self::{directory::UserCache, jwks::Jwks};
use crate::{
    before_write::BeforeWrite,
    cluster::FeatureGate,
    config::Settings,
    model::{Result, Tenant, UserId},
    platform::Database,
};

pub struct Identity {
    database: Database,
    settings: Arc<Settings>,
    features: Arc<FeatureGate>,
    hook: Option<Arc<BeforeWrite>>,
    keys: Keys,
    jwks: Option<Arc<Jwks>>,
    directory: UserCache,
}

impl Identity {
    pub fn new(
        database: Database,
        settings: Arc<Settings>,
        features: Arc<FeatureGate>,
        hook: Option<Arc<BeforeWrite>>,
        keys: Keys,
    ) -> anyhow::Result<Self> {
        let jwks = Jwks::new(&settings.jwks, database.clone())?.map(Arc::new);
        Ok(Self { database, settings, features, hook, keys, jwks, directory: UserCache::default() })
    }

    pub async fn issue_token(&self, id: UserId, ttl_seconds: Option<u64>) -> Result<IssuedToken> {
        let token = self.keys.issue(&id, None, ttl_seconds)?;
        self.ensure_one(id, None, &Tenant::default()).await?;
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
}
