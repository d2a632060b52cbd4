//! Verifies tokens against the JWKS of the app's identity provider. During a provider outage, the last good key set is
//! used.

use std::{sync::Arc, time::Duration};

use jsonwebtoken::{Algorithm, DecodingKey, Header};
use parking_lot::RwLock;
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::claims::{Claims, SignedClaims, audiences, refused, signed_by};
use crate::{
    config,
    model::{Error, Result},
    platform::{every, http_cause, http_client},
    telemetry::metric,
};

pub const ALGORITHMS: [Algorithm; 3] = [Algorithm::RS256, Algorithm::ES256, Algorithm::EdDSA];
const TIME_LIMIT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_secs(10);
const DOCUMENT_BYTES_MAX: usize = 1 << 20;
const KEYS_MAX: usize = 100;

pub struct Jwks {
    settings: config::Jwks,
    url: String,
    client: reqwest::Client,
    keys: RwLock<Arc<[PublicKey]>>,
    /// The end time and result of the last fetch for an unknown key. Every fetch holds this lock, so only one runs at a
    /// time.
    refetched: Mutex<Option<(Instant, Result<()>)>>,
}

struct PublicKey {
    id: Option<String>,
    algorithm: Algorithm,
    key: DecodingKey,
}

impl Jwks {
    /// Returns `None` if `jwks.url` is not set. This makes no request.
    pub fn new(settings: &config::Jwks) -> anyhow::Result<Option<Self>> {
        let Some(url) = settings.url.clone() else { return Ok(None) };
        let (keys, refetched) = Default::default();
        Ok(Some(Self { settings: settings.clone(), url, client: http_client(TIME_LIMIT)?, keys, refetched }))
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
        let config::Jwks { issuer, audience, user_claim, .. } = &self.settings;
        if signed.get("iss").and_then(Value::as_str) != issuer.as_deref() {
            return Err(refused("its `iss` claim is not `jwks.issuer`"));
        }
        if !audiences(&signed).into_iter().flatten().any(|given| Some(given) == audience.as_deref()) {
            return Err(refused("its `aud` claim does not name `jwks.audience`"));
        }
        Claims::read(&signed, user_claim)
    }

    fn check_signature(&self, token: &str, header: &Header) -> Result<Option<SignedClaims>> {
        let keys = self.keys.read().clone();
        let fits = |key: &&PublicKey| {
            key.algorithm == header.alg
                && key.id.as_ref().zip(header.kid.as_ref()).is_none_or(|(id, wanted)| id == wanted)
        };
        signed_by(token, header.alg, keys.iter().filter(fits).map(|key| &key.key))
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
        let keys = self.download().await.and_then(|document| parse(&document));
        metric::DEPENDENCY_FAILURES.add_to(["jwks"], keys.is_err());
        *self.keys.write() = keys.map_err(unavailable)?;
        Ok(())
    }

    async fn download(&self) -> Result<Vec<u8>, String> {
        let mut response = self.client.get(&self.url).send().await.map_err(http_cause)?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()));
        }
        let mut document = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(http_cause)? {
            document.extend(chunk);
            if document.len() > DOCUMENT_BYTES_MAX {
                return Err("its answer is larger than 1 MiB".to_owned());
            }
        }
        Ok(document)
    }
}

/// Parses a key set, skipping unsupported keys. A set with no usable key is treated as a provider error.
fn parse(document: &[u8]) -> Result<Arc<[PublicKey]>, String> {
    let document: Value = serde_json::from_slice(document.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(document))
        .map_err(|_| "its answer is not JSON".to_owned())?;
    let keys: Arc<[PublicKey]> =
        document["keys"].as_array().into_iter().flatten().filter_map(usable).take(KEYS_MAX).collect();
    if keys.is_empty() {
        return Err("its answer has no `keys` for RS256, ES256 or EdDSA".to_owned());
    }
    Ok(keys)
}

fn usable(key: &Value) -> Option<PublicKey> {
    let field = |name: &str| key[name].as_str();
    let (algorithm, name, decoding) = match (field("kty")?, field("crv")) {
        ("RSA", _) => (Algorithm::RS256, "RS256", DecodingKey::from_rsa_components(field("n")?, field("e")?)),
        ("EC", Some("P-256")) => {
            (Algorithm::ES256, "ES256", DecodingKey::from_ec_components(field("x")?, field("y")?))
        }
        ("OKP", Some("Ed25519")) => (Algorithm::EdDSA, "EdDSA", DecodingKey::from_ed_components(field("x")?)),
        _ => return None,
    };
    let signs =
        field("use").is_none_or(|purpose| purpose == "sig") && field("alg").is_none_or(|given| given == name);
    Some(PublicKey { id: field("kid").map(str::to_owned), algorithm, key: decoding.ok().filter(|_| signs)? })
}

fn unavailable(cause: String) -> Error {
    Error::service_unavailable("the identity provider", cause)
}
