//! Web Push (RFC 8030), signed with VAPID (RFC 8292).
//!
//! Each subscription names its own push service, so a failure holds back only that device and never the provider.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use aws_lc_rs::{
    agreement::{ECDH_P256, PrivateKey},
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use moka::sync::Cache;
use reqwest::Client;
use serde_json::json;

use super::{
    encryption::encrypt,
    endpoints::{PublicResolver, allowed_url},
    exchange::{Answer, Request},
    jwt,
};
use crate::{
    config,
    model::{Error, Result},
    notifications::address::{Address, Subscription},
    outbox::RETRY_DELAY_MAX,
    platform::{Database, StateKey, Txn, build_client, http_cause, http_client_builder, retry_after},
};

/// The standard allows 3,993 bytes, but Mozilla's service takes only this much for Firefox on a phone.
const PAYLOAD_BYTES_MAX: usize = 2600;
const SIGNATURE_LASTS_SECONDS: i64 = 12 * 3600;
/// Apple asks for no more than one new signature an hour.
const SIGNATURE_KEPT: Duration = Duration::from_secs(2 * 3600);

pub struct WebPush {
    pub public_key: String,
    key: EcdsaKeyPair,
    settings: config::WebPush,
    client: Client,
    /// The `Authorization` header for each push service's origin.
    signatures: Cache<String, String>,
}

impl WebPush {
    pub async fn load(
        settings: &config::WebPush,
        time_limit: Duration,
        database: &Database,
    ) -> anyhow::Result<Option<Self>> {
        if settings.subject.is_none() {
            return Ok(None);
        }
        let stored =
            stored_key(database).await.map_err(Error::into_cause).context("cannot read the Web Push key")?;
        let (key, public_key) = key_pair(&stored).context("the Web Push key in `server_state` is damaged")?;
        // A proxy would resolve the name itself, past the check of its addresses.
        let client = http_client_builder(time_limit).no_proxy().https_only(true);
        let client = build_client(
            client.dns_resolver(Arc::new(PublicResolver(settings.allowed_networks.clone().into()))),
        )?;
        let signatures = Cache::builder().max_capacity(1000).time_to_live(SIGNATURE_KEPT).build();
        Ok(Some(Self { public_key, key, settings: settings.clone(), client, signatures }))
    }

    pub fn check(&self, Subscription { endpoint, keys }: &Subscription) -> Result<()> {
        allowed_url(endpoint, &self.settings.allowed_hosts)
            .map_err(|problem| Error::invalid(format!("subscription.endpoint: {problem}")))?;
        let (browser_key, secret) = keys.decode()?;
        let encrypted = encrypt(&browser_key, &secret, b"");
        encrypted
            .map(drop)
            .map_err(|_| Error::invalid("subscription.keys.p256dh: it is not a P-256 public key"))
    }

    pub async fn send(&self, Request { address, alert, badge }: Request<'_>) -> Answer {
        let (Address::Web(Subscription { endpoint, keys }), Some(alert)) = (address, alert) else {
            return Answer::Refused("a browser takes only notifications that it shows".to_owned());
        };
        // The list may have changed since the registration.
        let url = match allowed_url(endpoint, &self.settings.allowed_hosts) {
            Ok(url) => url,
            Err(problem) => return Answer::Refused(problem),
        };
        let payload = alert.fit(PAYLOAD_BYTES_MAX, |body| {
            json!({"title": alert.title, "body": body, "tag": alert.tag, "badge": badge, "data": alert.data})
        });
        let body = keys
            .decode()
            .ok()
            .and_then(|(key, secret)| encrypt(&key, &secret, payload.to_string().as_bytes()).ok());
        let Some(body) = body else {
            return Answer::Gone { reason: "its keys are damaged".to_owned(), since: None };
        };
        let authorization = self.authorization(url.origin().ascii_serialization());
        let post = self
            .client
            .post(url)
            .header("authorization", authorization)
            .header("content-encoding", "aes128gcm")
            .header("content-type", "application/octet-stream")
            .header("ttl", alert.lifetime.as_secs())
            .header("urgency", "high")
            .header("topic", &alert.tag);
        // The response's body is never read, since a user chose who writes it.
        let response = match post.body(body).send().await {
            Ok(response) => response,
            Err(error) => return Answer::Later { cause: http_cause(error), pause: None },
        };
        let reason = format!("it answered {}", response.status());
        match response.status().as_u16() {
            200..=299 => Answer::Accepted { ticket: None },
            404 | 410 => Answer::Gone { reason, since: None },
            401 | 403 => Answer::Mismatch(reason),
            408 | 429 | 500.. => {
                Answer::Later { cause: reason, pause: retry_after(response.headers(), RETRY_DELAY_MAX) }
            }
            _ => Answer::Refused(reason),
        }
    }

    fn authorization(&self, origin: String) -> String {
        self.signatures.get_with_by_ref(&origin, || {
            let claims = json!({"aud": origin, "sub": self.settings.subject, "exp": jwt::now_seconds() + SIGNATURE_LASTS_SECONDS});
            format!("vapid t={}, k={}", jwt::es256(&self.key, None, &claims), self.public_key)
        })
    }
}

/// The first replica makes the key. It is in the database, so that replicas share it and backups hold it.
async fn stored_key(database: &Database) -> Result<String> {
    let read_or_make = |txn: Txn| async move {
        if let Some(stored) = StateKey::WebPushKey.get(&txn).await? {
            return Ok(stored);
        }
        let made = std::iter::repeat_with(|| BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()))
            .find(|candidate| key_pair(candidate).is_some())
            .expect("the iterator does not end");
        StateKey::WebPushKey.insert(&txn, &made);
        Ok(made)
    };
    database.transaction(read_or_make).await
}

/// The signing key for a private scalar, and its public key in base64url.
fn key_pair(private: &str) -> Option<(EcdsaKeyPair, String)> {
    let private = BASE64_URL_SAFE_NO_PAD.decode(private).ok()?;
    let public = PrivateKey::from_private_key(&ECDH_P256, &private).ok()?.compute_public_key().ok()?;
    let key = EcdsaKeyPair::from_private_key_and_public_key(
        &ECDSA_P256_SHA256_FIXED_SIGNING,
        &private,
        public.as_ref(),
    );
    Some((key.ok()?, BASE64_URL_SAFE_NO_PAD.encode(public.as_ref())))
}
