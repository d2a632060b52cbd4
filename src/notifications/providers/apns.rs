//! Apple's push service, over HTTP/2 with a signed token.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use parking_lot::Mutex;
use reqwest::Client;
use serde_json::{Value, json};

use super::{
    exchange::{Answer, Reply, Request},
    jwt,
};
use crate::{
    config,
    model::Timestamp,
    notifications::{address::Address, content::LIFETIME},
    platform::{build_client, http_cause, http_client_builder},
};

const PAYLOAD_BYTES_MAX: usize = 4096;
/// Apple refuses a token that is over an hour old, and a new one within 20 minutes of the last.
const RENEW_AFTER_SECONDS: i64 = 40 * 60;
/// A connection is kept open, so pings must find one that the network has dropped.
const PING_EVERY: Duration = Duration::from_secs(60);

struct Bearer {
    token: Arc<str>,
    issued_at: i64,
    /// It took the place of one that Apple called expired.
    is_replacement: bool,
}

pub struct Apns {
    settings: config::Apns,
    key: EcdsaKeyPair,
    client: Client,
    bearer: Mutex<Option<Bearer>>,
}

impl Apns {
    pub fn new(settings: &config::Apns, time_limit: Duration) -> anyhow::Result<Option<Self>> {
        let Some(key) = &settings.key else { return Ok(None) };
        let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &jwt::read_pem(key.expose())?);
        let key = key.ok().context("it is not a P-256 key, as in the .p8 file from Apple")?;
        let client = http_client_builder(time_limit)
            .http2_prior_knowledge()
            .pool_idle_timeout(None)
            .http2_keep_alive_interval(PING_EVERY)
            .http2_keep_alive_timeout(time_limit)
            .http2_keep_alive_while_idle(true);
        Ok(Some(Self {
            settings: settings.clone(),
            key,
            client: build_client(client)?,
            bearer: Mutex::default(),
        }))
    }

    pub async fn send(&self, request: Request<'_>) -> Answer {
        let bearer = self.bearer(None);
        let mut reply = self.post(request, &bearer).await;
        if reply.as_ref().is_ok_and(|reply| reply.body["reason"] == "ExpiredProviderToken") {
            let renewed = self.bearer(Some(&bearer));
            if renewed != bearer {
                reply = self.post(request, &renewed).await;
            }
        }
        reply.map_or_else(Answer::unreachable, |reply| answer(&reply, is_sandbox(request.address)))
    }

    /// A token that is `refused` is replaced at once, but its replacement is not, since then our clock is wrong.
    fn bearer(&self, refused: Option<&str>) -> Arc<str> {
        let (mut current, now) = (self.bearer.lock(), jwt::now_seconds());
        let is_good = |bearer: &&Bearer| {
            let is_refused = refused == Some(&*bearer.token) && !bearer.is_replacement;
            (0..RENEW_AFTER_SECONDS).contains(&(now - bearer.issued_at)) && !is_refused
        };
        if let Some(bearer) = current.as_ref().filter(is_good) {
            return bearer.token.clone();
        }
        let claims = json!({"iss": self.settings.team_id, "iat": now});
        let token = jwt::es256(&self.key, self.settings.key_id.as_deref(), &claims).into();
        current.insert(Bearer { token, issued_at: now, is_replacement: refused.is_some() }).token.clone()
    }

    async fn post(&self, request: Request<'_>, bearer: &str) -> Result<Reply, String> {
        let Request { address, alert, .. } = request;
        let root = if is_sandbox(address) { &self.settings.sandbox_url } else { &self.settings.url };
        let lifetime = alert.map_or(LIFETIME, |alert| alert.lifetime);
        let mut post = self
            .client
            .post(format!("{}/3/device/{}", root.trim_end_matches('/'), address.target()))
            .header("authorization", format!("bearer {bearer}"))
            .header("apns-topic", self.settings.topic.as_deref().unwrap_or_default())
            // Apple counts a change of the badge as an alert too.
            .header("apns-push-type", "alert")
            .header("apns-priority", if alert.is_some() { "10" } else { "5" })
            .header("apns-expiration", Timestamp::now().plus(lifetime).millis() / 1000);
        if let Some(alert) = alert {
            post = post.header("apns-collapse-id", &alert.tag);
        }
        Ok(Reply::read(post.json(&payload(request)).send().await.map_err(http_cause)?).await)
    }
}

fn payload(Request { alert, badge, .. }: Request<'_>) -> Value {
    let Some(alert) = alert else { return json!({"aps": {"badge": badge}}) };
    alert.fit(PAYLOAD_BYTES_MAX, |body| {
        let mut payload = json!(alert.data);
        payload["aps"] = json!({"alert": {"body": body}, "sound": "default", "thread-id": alert.tag, "mutable-content": 1});
        if let Some(title) = &alert.title {
            payload["aps"]["alert"]["title"] = json!(title);
        }
        if let Some(badge) = badge {
            payload["aps"]["badge"] = json!(badge);
        }
        payload
    })
}

fn is_sandbox(address: &Address) -> bool {
    matches!(address, Address::Apns { sandbox: true, .. })
}

fn answer(reply: &Reply, is_sandbox: bool) -> Answer {
    let (reason, pause) = (reply.reason(&reply.body["reason"]), reply.pause);
    match (reply.status.as_u16(), reason.as_str()) {
        (200, _) => Answer::Accepted { ticket: None },
        (410, _) => {
            Answer::Gone { reason, since: reply.body["timestamp"].as_i64().map(Timestamp::from_millis) }
        }
        (_, "BadDeviceToken") => Answer::Gone { reason, since: None },
        (_, "DeviceTokenNotForTopic") => Answer::Mismatch(reason),
        // A key can be for one environment only. Any user can claim the sandbox, but production has to work.
        (_, "BadEnvironmentKeyIdInToken" | "BadEnvironmentKeyInToken") => match is_sandbox {
            true => Answer::Mismatch(reason),
            false => Answer::PartlyMisconfigured(reason),
        },
        (403 | 404, _) | (_, "BadTopic" | "MissingTopic" | "TopicDisallowed") => {
            Answer::Misconfigured(reason)
        }
        (429, "TooManyRequests") => Answer::Later { cause: reason, pause },
        (400 | 405 | 413, _) if reason != "IdleTimeout" => Answer::Refused(reason),
        _ => Answer::Unavailable { cause: reason, pause },
    }
}
