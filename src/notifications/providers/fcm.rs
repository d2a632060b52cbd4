//! Firebase Cloud Messaging's HTTP v1 API, with a service account's access token.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use aws_lc_rs::signature::RsaKeyPair;
use reqwest::{Client, StatusCode, header::CONTENT_TYPE};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::{sync::Mutex, time::Instant};
use url::{Url, form_urlencoded};

use super::{
    exchange::{Answer, Reply, Request},
    jwt,
};
use crate::{
    config,
    model::Timestamp,
    notifications::{address::Address, content::LIFETIME},
    platform::{http_cause, http_client},
};

const SCOPE: &str = "https://www.googleapis.com/auth/firebase.messaging";
/// The limit is 4,096 bytes, which also has to hold what Firebase adds for APNs.
const PAYLOAD_BYTES_MAX: usize = 3800;
const RENEW_EARLY: Duration = Duration::from_secs(120);
/// A failed exchange answers for this long, so that a round of requests makes one exchange and not hundreds.
const FAILURE_HOLDS: Duration = Duration::from_secs(1);
/// Google asks for this pause if it gives no `Retry-After`.
const QUOTA_PAUSE: Duration = Duration::from_secs(60);

/// The fields of a service account's key file.
#[derive(Deserialize)]
struct ServiceAccount {
    project_id: String,
    client_email: String,
    private_key: String,
    private_key_id: Option<String>,
    token_uri: String,
}

/// The token, or the answer that a push gets for lack of one.
type AccessToken = Result<Arc<str>, Answer>;

pub struct Fcm {
    account: ServiceAccount,
    key: RsaKeyPair,
    url: String,
    client: Client,
    /// The result of the last exchange, and until when it holds.
    access: Mutex<Option<(AccessToken, Instant)>>,
}

impl Fcm {
    pub fn new(settings: &config::Fcm, time_limit: Duration) -> anyhow::Result<Option<Self>> {
        let Some(json) = &settings.service_account else { return Ok(None) };
        // The parser's own error could quote the key.
        let account: ServiceAccount = serde_json::from_str(json.expose().trim_start_matches('\u{feff}')).map_err(|_| {
            anyhow!(
                "expected a service account's JSON key, with project_id, client_email, private_key and token_uri, and not \
                 google-services.json; for a path, use `service_account_file`"
            )
        })?;
        Url::parse(&account.token_uri).context("its `token_uri` is not a URL")?;
        let key = RsaKeyPair::from_pkcs8(&jwt::read_pem(&account.private_key)?);
        let key = key.ok().context("its `private_key` is not an RSA key")?;
        let url = format!(
            "{}/v1/projects/{}/messages:send",
            settings.url.trim_end_matches('/'),
            account.project_id
        );
        Ok(Some(Self { account, key, url, client: http_client(time_limit)?, access: Mutex::default() }))
    }

    pub async fn send(&self, request: Request<'_>) -> Answer {
        let body = json!({"message": message(request)});
        let post = async |access: &str| {
            let response = self.client.post(&self.url).bearer_auth(access).json(&body).send().await;
            Ok::<_, Answer>(
                Reply::read(response.map_err(|error| Answer::unreachable(http_cause(error)))?).await,
            )
        };
        let exchange = async {
            let access = self.access_token(None).await?;
            let reply = post(&access).await?;
            if reply.status == StatusCode::UNAUTHORIZED && detail(&reply, "errorCode").is_null() {
                return post(&self.access_token(Some(&access)).await?).await;
            }
            Ok(reply)
        };
        exchange.await.map_or_else(|failure| failure, |reply| answer(&reply))
    }

    async fn access_token(&self, refused: Option<&str>) -> AccessToken {
        let mut current = self.access.lock().await;
        match &*current {
            Some((Ok(token), _)) if refused == Some(token) => {}
            Some((result, until)) if Instant::now() < *until => return result.clone(),
            _ => {}
        }
        let exchanged = self.exchange().await;
        let holds = exchanged
            .as_ref()
            .map_or(FAILURE_HOLDS, |(_, life)| life.saturating_sub(RENEW_EARLY.min(*life / 2)));
        current.insert((exchanged.map(|(token, _)| token), Instant::now() + holds)).0.clone()
    }

    /// Trades a signed assertion for an access token and its lifetime.
    async fn exchange(&self) -> Result<(Arc<str>, Duration), Answer> {
        let ServiceAccount { client_email, private_key_id, token_uri, .. } = &self.account;
        let now = jwt::now_seconds();
        let claims =
            json!({"iss": client_email, "scope": SCOPE, "aud": token_uri, "iat": now, "exp": now + 3600});
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer")
            .append_pair("assertion", &jwt::rs256(&self.key, private_key_id.as_deref(), &claims))
            .finish();
        let post =
            self.client.post(token_uri).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form);
        let reply =
            Reply::read(post.send().await.map_err(|error| Answer::unreachable(http_cause(error)))?).await;
        let cause = format!("no access token was given: {}", reply.reason(&reply.body["error"]));
        match (reply.status.as_u16(), reply.body["access_token"].as_str()) {
            (200, Some(token)) => Ok((
                token.into(),
                Duration::from_secs(reply.body["expires_in"].as_u64().unwrap_or(3600).min(3600)),
            )),
            (400..=404, _) => Err(Answer::Misconfigured(cause)),
            _ => Err(Answer::Unavailable { cause, pause: reply.pause }),
        }
    }
}

fn message(Request { address, alert, badge }: Request<'_>) -> Value {
    let lifetime = alert.map_or(LIFETIME, |alert| alert.lifetime);
    let mut data = alert.map(|alert| alert.data.clone()).unwrap_or_default();
    data.extend(badge.map(|badge| ("badge".to_owned(), json!(badge))));
    let as_text = |(key, value): (String, Value)| {
        (key, if value.is_string() { value } else { json!(value.to_string()) })
    };
    let expiration = (Timestamp::now().plus(lifetime).millis() / 1000).to_string();
    let mut common = json!({
        "data": Map::from_iter(data.into_iter().map(as_text)),
        "android": {"ttl": format!("{}s", lifetime.as_secs()), "priority": if alert.is_some() { "high" } else { "normal" }},
        "apns": {
            "headers": {"apns-push-type": "alert", "apns-priority": if alert.is_some() { "10" } else { "5" }, "apns-expiration": expiration},
            "payload": {"aps": {}},
        },
    });
    if let Some(badge) = badge {
        common["apns"]["payload"]["aps"]["badge"] = json!(badge);
    }
    let mut message = match alert {
        None => common,
        Some(alert) => {
            // Android has only four collapse keys at a time, so the tag does the replacing there. Android's own count
            // is for one notification, and so is not given the total.
            common["android"]["notification"] = json!({"tag": alert.tag, "default_sound": true});
            common["apns"]["headers"]["apns-collapse-id"] = json!(alert.tag);
            common["apns"]["payload"]["aps"]["thread-id"] = json!(alert.tag);
            common["apns"]["payload"]["aps"]["sound"] = json!("default");
            if let Some(title) = &alert.title {
                common["notification"]["title"] = json!(title);
            }
            alert.fit(PAYLOAD_BYTES_MAX, |body| {
                let mut message = common.clone();
                message["notification"]["body"] = json!(body);
                message
            })
        }
    };
    let target = if matches!(address, Address::FcmInstallation(_)) { "fid" } else { "token" };
    message[target] = json!(address.target());
    message
}

/// This field of the first of the error's details that has it.
fn detail<'a>(reply: &'a Reply, field: &str) -> &'a Value {
    let mut details = reply.body["error"]["details"].as_array().into_iter().flatten();
    details.find_map(|detail| detail.get(field)).unwrap_or(&Value::Null)
}

fn answer(reply: &Reply) -> Answer {
    let code = Some(detail(reply, "errorCode")).filter(|code| !code.is_null());
    let (reason, pause) = (reply.reason(code.unwrap_or(&reply.body["error"]["status"])), reply.pause);
    // The same code stands for a bad payload, so only the field that is named shows that the token is at fault.
    let mut violations = detail(reply, "fieldViolations").as_array().into_iter().flatten();
    let names_target = violations
        .any(|violation| violation["field"] == "message.token" || violation["field"] == "message.fid");
    match (reply.status.as_u16(), reason.as_str()) {
        (200, _) => Answer::Accepted { ticket: None },
        (_, "UNREGISTERED" | "UNREGISTERED_FID") => Answer::Gone { reason, since: None },
        (400, _) if names_target => Answer::Gone { reason, since: None },
        (400, _) => Answer::Refused(reason),
        (_, "SENDER_ID_MISMATCH") => Answer::Mismatch(reason),
        (_, "THIRD_PARTY_AUTH_ERROR") => Answer::PartlyMisconfigured(reason),
        (401 | 403 | 404, _) => Answer::Misconfigured(reason),
        // The quota may be one device's, so the others go on.
        (429, _) => Answer::Later { cause: reason, pause: pause.or(Some(QUOTA_PAUSE)) },
        _ => Answer::Unavailable { cause: reason, pause },
    }
}
