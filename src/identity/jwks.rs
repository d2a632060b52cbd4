//! Verifies tokens against the keys of the app's identity provider. The last good key set is kept in the database, so
//! that even a replica that starts during the provider's outage can use it.

use std::{sync::Arc, time::Duration};

use jsonwebtoken::Header;
use parking_lot::RwLock;
use sea_orm::{EntityTrait, Set};
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    claims::{Claims, SignedClaims, audiences, refused},
    digest::sha256,
    key_set::KeySet,
};
use crate::{
    config,
    model::{Error, Result},
    platform::{Database, Txn, every, http_cause, http_client, read_body},
    schema::provider_keys,
    telemetry::metric,
};

const TIME_LIMIT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_secs(10);
const DOCUMENT_BYTES_MAX: usize = 1 << 20;
/// Keycloak's own account service, which it names in every access token, whatever client the token is for.
const KEYCLOAK_AUDIENCE: &str = "account";

pub struct Jwks {
    settings: config::Jwks,
    url: String,
    client: reqwest::Client,
    database: Database,
    keys: RwLock<Arc<KeySet>>,
    health: RwLock<Result<()>>,
    /// The end time and result of the last fetch for an unknown key. Every fetch holds this lock, so only one runs at a
    /// time.
    refetched: Mutex<Option<(Instant, Result<()>)>>,
}

impl Jwks {
    /// Returns `None` if `jwks.url` is not set. This makes no request.
    pub fn new(settings: &config::Jwks, database: Database) -> anyhow::Result<Option<Self>> {
        let Some(url) = settings.url.clone() else { return Ok(None) };
        Ok(Some(Self {
            settings: settings.clone(),
            url,
            client: http_client(TIME_LIMIT)?,
            database,
            keys: RwLock::default(),
            health: RwLock::new(Ok(())),
            refetched: Mutex::default(),
        }))
    }

    pub fn health(&self) -> Result<()> {
        self.health.read().clone()
    }

    pub async fn run(&self, stop: &CancellationToken) {
        let period = self.settings.refresh_seconds.get();
        let refresh = every(period.min(RETRY_PAUSE), "JWKS", stop, || async {
            let alone = self.refetched.lock().await;
            self.fetch().await?;
            drop(alone);
            sleep(period.saturating_sub(RETRY_PAUSE)).await;
            Ok(())
        });
        stop.run_until_cancelled(refresh).await;
    }

    pub async fn verify(self: &Arc<Self>, token: &str, header: &Header) -> Result<Claims> {
        let signed = match self.check_signature(token, header)? {
            Some(signed) => signed,
            None => {
                // The fetch runs in its own task, so that one client's disconnect does not cancel it for the others who
                // are waiting.
                let refetched = tokio::spawn(self.clone().refetch()).await.map_err(Error::fault)?;
                let unknown =
                    || refetched.err().unwrap_or(refused("no key at `jwks.url` matches its signature"));
                self.check_signature(token, header)?.ok_or_else(unknown)?
            }
        };
        let config::Jwks { issuer, audience, user_claim, tenant_claim, .. } = &self.settings;
        if signed.get("iss").and_then(Value::as_str) != issuer.as_deref() {
            return Err(refused("its `iss` claim is not `jwks.issuer`"));
        }
        if !intended_for(&signed).iter().any(|given| audience.0.iter().any(|own| own == given)) {
            return Err(refused(
                "its `aud` claim, or without one its `client_id` or `azp`, does not name `jwks.audience`",
            ));
        }
        Claims::read(&signed, user_claim, tenant_claim)
    }

    fn check_signature(&self, token: &str, header: &Header) -> Result<Option<SignedClaims>> {
        let keys = self.keys.read().clone();
        keys.check_signature(token, header)
    }

    /// Fetches the keys again for a token with an unknown key, at most once per `jwks.refetch_seconds`. Other callers
    /// in that period share the result.
    async fn refetch(self: Arc<Self>) -> Result<()> {
        let asked_at = Instant::now();
        let mut last = self.refetched.lock().await;
        match &*last {
            Some((at, outcome)) if asked_at < *at + self.settings.refetch_seconds.get() => outcome.clone(),
            _ => {
                let outcome = self.fetch().await;
                last.insert((Instant::now(), outcome)).1.clone()
            }
        }
    }

    async fn fetch(&self) -> Result<()> {
        let fetched = self.download().await.and_then(|document| Ok((KeySet::parse(&document)?, document)));
        let fetched = fetched.map_err(unavailable);
        metric::DEPENDENCY_FAILURES.add_to(["jwks"], fetched.is_err());
        *self.health.write() = fetched.as_ref().map(drop).map_err(Error::clone);
        match fetched {
            Ok((keys, document)) => {
                *self.keys.write() = Arc::new(keys);
                if let Err(error) = self.store(&document).await {
                    tracing::warn!(
                        cause = error.cause(),
                        "cannot store the identity provider's keys; will retry"
                    );
                }
                Ok(())
            }
            // The stored keys are read only now, so that a key which the provider has withdrawn never works again while
            // the provider is up.
            Err(error) => {
                if self.keys.read().is_empty()
                    && let Some(keys) =
                        self.stored().await?.and_then(|document| KeySet::parse(&document).ok())
                {
                    *self.keys.write() = Arc::new(keys);
                }
                Err(error)
            }
        }
    }

    async fn stored(&self) -> Result<Option<Vec<u8>>> {
        let row = provider_keys::Entity::find_by_id(sha256(&self.url)).one(&self.database).await?;
        Ok(row.map(|row| row.document))
    }

    async fn store(&self, document: &[u8]) -> Result<()> {
        if self.stored().await?.as_deref() == Some(document) {
            return Ok(());
        }
        let replace = |txn: Txn| async move {
            let row = provider_keys::ActiveModel {
                url_hash: Set(sha256(&self.url)),
                document: Set(document.to_vec()),
            };
            txn.defer(provider_keys::Entity::delete_many());
            txn.defer(provider_keys::Entity::insert(row));
            Ok(())
        };
        self.database.transaction(replace).await
    }

    async fn download(&self) -> Result<Vec<u8>, String> {
        let response = self.client.get(&self.url).send().await.map_err(http_cause)?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()));
        }
        read_body(response, DOCUMENT_BYTES_MAX).await
    }
}

/// Whom a token is for. Cognito and Clerk give no `aud`, and name the client that the token was issued to. That client
/// does not count if the token names an audience, since another API could otherwise replay its users' tokens here.
fn intended_for(signed: &SignedClaims) -> Vec<&str> {
    let mut names = Vec::from_iter(audiences(signed).into_iter().flatten());
    if names.iter().all(|name| *name == KEYCLOAK_AUDIENCE) {
        names.extend(["client_id", "azp"].into_iter().filter_map(|claim| signed.get(claim)?.as_str()));
    }
    names
}

fn unavailable(cause: String) -> Error {
    Error::service_unavailable("the identity provider", cause)
}
