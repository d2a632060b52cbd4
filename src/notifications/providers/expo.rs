//! Expo's push service. It answers each notification with a ticket, and tells how it went in a later receipt.

use std::{collections::BTreeMap, time::Duration};

use reqwest::Client;
use serde_json::{Value, json};

use super::exchange::{Answer, Reply, Request, word_of};
use crate::{
    config,
    platform::{http_cause, http_client},
};

pub const PUSHES_PER_REQUEST: usize = 100;
/// As many as Expo's own sender makes.
pub const REQUESTS_AT_ONCE: usize = 6;
/// The limit is 4,096 bytes, which also has to hold what Expo adds.
const PAYLOAD_BYTES_MAX: usize = 3600;

pub struct Expo {
    settings: config::Expo,
    client: Client,
}

impl Expo {
    pub fn new(settings: &config::Expo, time_limit: Duration) -> anyhow::Result<Option<Self>> {
        settings
            .enabled
            .then(|| Ok(Self { settings: settings.clone(), client: http_client(time_limit)? }))
            .transpose()
    }

    /// `None` if the request was refused, perhaps for one of its pushes. Expo refuses a whole request that has a token of
    /// another project, and anybody can register such a token.
    pub async fn send(&self, requests: &[Request<'_>]) -> Option<Vec<Answer>> {
        let reply = match self.post("send", &requests.iter().map(message).collect()).await {
            Ok(reply) => reply,
            Err(cause) => return Some(vec![Answer::unreachable(cause); requests.len()]),
        };
        let cause = reply.reason(&reply.body["errors"][0]["code"]);
        let tickets = reply.body["data"].as_array().filter(|tickets| tickets.len() == requests.len());
        let answer = match (reply.status.as_u16(), tickets) {
            (200, Some(tickets)) => return Some(tickets.iter().map(answer).collect()),
            (400 | 403 | 413, _) if requests.len() > 1 => return None,
            (400 | 413, _) => Answer::Refused(cause),
            (403, _) => Answer::PartlyMisconfigured(cause),
            (401 | 404, _) => Answer::Misconfigured(cause),
            _ => Answer::Unavailable { cause, pause: reply.pause },
        };
        Some(vec![answer; requests.len()])
    }

    pub async fn receipts(&self, tickets: &[&str]) -> Result<BTreeMap<String, Answer>, String> {
        let reply = self.post("getReceipts", &json!({"ids": tickets})).await?;
        let receipts =
            reply.body["data"].as_object().ok_or_else(|| reply.reason(&reply.body["errors"][0]["code"]))?;
        Ok(receipts.iter().map(|(ticket, receipt)| (ticket.clone(), answer(receipt))).collect())
    }

    async fn post(&self, route: &str, body: &Value) -> Result<Reply, String> {
        let mut post =
            self.client.post(format!("{}/--/api/v2/push/{route}", self.settings.url.trim_end_matches('/')));
        if let Some(token) = &self.settings.access_token {
            post = post.bearer_auth(token.expose());
        }
        Ok(Reply::read(post.json(body).send().await.map_err(http_cause)?).await)
    }
}

fn message(&Request { address, alert, badge }: &Request<'_>) -> Value {
    let mut message = match alert {
        None => json!({"priority": "normal"}),
        Some(alert) => alert.fit(PAYLOAD_BYTES_MAX, |body| {
            let mut message = json!({
                "body": body, "data": alert.data, "sound": "default", "priority": "high", "ttl": alert.lifetime.as_secs(),
                "collapseId": alert.tag, "tag": alert.tag,
            });
            if let Some(title) = &alert.title {
                message["title"] = json!(title);
            }
            message
        }),
    };
    if let Some(badge) = badge {
        message["badge"] = json!(badge);
    }
    message["to"] = json!(address.target());
    message
}

/// Reads a ticket or a receipt.
fn answer(ticket: &Value) -> Answer {
    let reason =
        word_of(&ticket["details"]["error"]).unwrap_or_else(|| "it gave an error with no code".to_owned());
    match reason.as_str() {
        _ if ticket["status"] == "ok" => Answer::Accepted { ticket: word_of(&ticket["id"]) },
        "DeviceNotRegistered" => Answer::Gone { reason, since: None },
        "MessageRateExceeded" => Answer::Later { cause: reason, pause: None },
        "InvalidCredentials" | "MismatchSenderId" => Answer::PartlyMisconfigured(reason),
        _ => Answer::Refused(reason),
    }
}
