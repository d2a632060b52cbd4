//! Posts events to one webhook's endpoint. A try sends all its requests concurrently, so it ends within one request
//! timeout.

use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures_util::future::join_all;
use reqwest::header::CONTENT_TYPE;

use super::{
    retry::{Undelivered, UndeliveredKind},
    source::{EventSource, OutgoingEvent},
    worker::{DeliveryOutcome, WebhookTarget},
};
use crate::{
    config::{self, Secret, Settings},
    model::{EventRef, Result},
    outbox::{Destination, RETRY_DELAY_MAX},
    platform::{RequestSigner, fault_point, http_cause, http_client, retry_after},
};

const EVENTS_PER_REQUEST: usize = 100;
/// Web frameworks commonly refuse bodies over 100 kB. A single event that exceeds this limit is sent alone.
const REQUEST_BYTES: usize = 64 << 10;
const REQUESTS_PER_TRY: usize = 4;
const EVENTS_PER_TRY: usize = REQUESTS_PER_TRY * EVENTS_PER_REQUEST;

pub struct Endpoint {
    pub destination: Destination,
    source: Arc<EventSource>,
    url: Secret,
    signer: RequestSigner,
    client: reqwest::Client,
}

impl Endpoint {
    pub fn new(
        webhook: &config::Webhook,
        settings: &Settings,
        source: Arc<EventSource>,
    ) -> anyhow::Result<Self> {
        let destination = Destination::of_webhook(webhook)?;
        let signer = RequestSigner::new(
            [&webhook.secret].into_iter().chain(&webhook.previous_secret).map(Secret::expose),
        )
        .with_context(|| format!("bad setting `webhooks`, {destination}"))?;
        let client = http_client(settings.webhook_delivery.timeout_seconds.get())?;
        Ok(Self { destination, source, url: webhook.url.clone(), signer, client })
    }

    async fn post(&self, batch: &[OutgoingEvent]) -> Option<Undelivered> {
        let body =
            format!(r#"{{"items":[{}]}}"#, Vec::from_iter(batch.iter().map(|item| &*item.json)).join(","));
        let mut request = self.client.post(self.url.expose()).header(CONTENT_TYPE, "application/json");
        for (name, value) in self.signer.headers(request_id(batch), &body) {
            request = request.header(name, value);
        }
        // The response body is never read, because it could quote the events or be endless.
        let (kind, cause) = match request.body(body).send().await {
            Ok(answer) if answer.status().is_success() => return None,
            Ok(answer) => {
                let kind = match answer.status().as_u16() {
                    429 | 502..=504 => retry_after(answer.headers(), RETRY_DELAY_MAX)
                        .map_or(UndeliveredKind::Busy, UndeliveredKind::Deferred),
                    _ => UndeliveredKind::Refused,
                };
                (kind, format!("it answered {}", answer.status()))
            }
            Err(error) if error.is_connect() => (UndeliveredKind::Unreached, http_cause(error)),
            Err(error) => (UndeliveredKind::Refused, http_cause(error)),
        };
        Some(Undelivered { events: batch.iter().map(|item| item.id).collect(), kind, cause })
    }
}

#[async_trait]
impl WebhookTarget for Endpoint {
    async fn deliver(&self, events: &[EventRef]) -> Result<DeliveryOutcome> {
        let (now, later) = events.split_at(events.len().min(EVENTS_PER_TRY));
        let (items, faulty) = self.source.load(now).await?;
        let mut batches = batches(&items);
        let excess = batches.split_off(batches.len().min(REQUESTS_PER_TRY));
        let answers = join_all(batches.into_iter().map(|batch| self.post(batch))).await;
        fault_point!("webhook.after_post");

        let any_taken = answers.iter().any(Option::is_none);
        let unreadable = faulty.into_iter().map(|(event, error)| Undelivered {
            events: [event].into(),
            kind: UndeliveredKind::Refused,
            cause: error.cause(),
        });
        let events = excess.into_iter().flatten().map(|item| item.id).chain(later.iter().copied()).collect();
        let untried = Undelivered {
            events,
            kind: UndeliveredKind::Untried,
            cause: "there was too much for one try".to_owned(),
        };
        Ok(DeliveryOutcome {
            any_taken,
            misses: answers.into_iter().flatten().chain(unreadable).chain([untried]).collect(),
        })
    }
}

fn batches(mut items: &[OutgoingEvent]) -> Vec<&[OutgoingEvent]> {
    let mut batches = Vec::new();
    while !items.is_empty() {
        let mut bytes = 0;
        let fits = |item: &&OutgoingEvent| {
            bytes += item.json.len() + 1;
            bytes <= REQUEST_BYTES
        };
        let (batch, rest) =
            items.split_at(items.iter().take(EVENTS_PER_REQUEST).take_while(fits).count().max(1));
        batches.push(batch);
        items = rest;
    }
    batches
}

/// Derives the `webhook-id` from the events' ids, so a retry of the same batch has the same id.
fn request_id(batch: &[OutgoingEvent]) -> String {
    let ids: String = batch.iter().map(|item| format!("{} ", item.id)).collect();
    format!("msg_{}", BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, ids.as_bytes()).as_ref()[..18]))
}
