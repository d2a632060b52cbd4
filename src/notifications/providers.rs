//! The providers that this replica is set up for, behind one way to send and one set of answers.

mod apns;
mod encryption;
mod endpoints;
mod exchange;
mod expo;
mod fcm;
mod jwt;
mod web;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout, timeout_at},
};

pub use self::exchange::Answer;
use self::{apns::Apns, exchange::Request, expo::Expo, fcm::Fcm, web::WebPush};
use super::{address::Address, content::Alert};
use crate::{
    config::Settings,
    model::{Error, Provider, Result},
    platform::Database,
    telemetry::metric,
};

const REQUESTS_AT_ONCE: usize = 512;
/// A provider that could not be reached counts as down for this long, since no further request may come to show that it
/// is back.
const OUTAGE_SHOWS_FOR: Duration = Duration::from_secs(60);
/// Wrong credentials for one kind of device show for this long, whatever the other kinds' requests do. It is longer
/// than the wait between two tries.
const PARTIAL_FAULT_SHOWS_FOR: Duration = Duration::from_secs(15 * 60);

pub struct Push {
    /// `None` if the stored token is damaged.
    pub address: Option<Address>,
    /// `None` if only the badge changes.
    pub alert: Option<Arc<Alert>>,
    pub badge: Option<i64>,
}

enum Api {
    Apns(Apns),
    Fcm(Fcm),
    Expo(Expo),
    Web(WebPush),
}

#[derive(Default)]
struct Health {
    has_accepted: bool,
    /// The cause, and for an outage when it stops showing.
    fault: Option<(String, Option<Instant>)>,
    /// The same for a fault that other devices' successes do not disprove.
    partial_fault: Option<(String, Option<Instant>)>,
}

/// Sends to one provider.
pub struct Sender {
    pub provider: Provider,
    api: Api,
    requests: Semaphore,
    time_limit: Duration,
    health: Mutex<Health>,
}

impl Sender {
    /// Returns an answer for each push, in order. No request begins after `deadline`.
    pub async fn send(&self, pushes: Vec<Push>, deadline: Instant) -> Vec<Answer> {
        let requests = Vec::from_iter(pushes.iter().filter_map(|Push { address, alert, badge }| {
            Some(Request { address: address.as_ref()?, alert: alert.as_deref(), badge: *badge })
        }));
        let per_request = if self.provider == Provider::Expo { expo::PUSHES_PER_REQUEST } else { 1 };
        let answers = join_all(requests.chunks(per_request).map(|batch| self.request(batch, deadline))).await;
        let mut answers = answers.into_iter().flatten();
        let damaged = || Answer::Gone { reason: "the stored token is damaged".to_owned(), since: None };
        let answers = Vec::from_iter(
            pushes
                .iter()
                .map(|push| push.address.as_ref().and_then(|_| answers.next()).unwrap_or_else(damaged)),
        );
        let has_accepted = self.note_health(&answers);
        // Until something is accepted, the settings are the likelier fault, and the operator may yet correct them.
        let retried = |answer| match answer {
            Answer::Mismatch(cause) if !has_accepted => Answer::Later { cause, pause: None },
            other => other,
        };
        answers.into_iter().map(retried).collect()
    }

    /// Halves a batch that is refused as a whole, until the pushes that are not at fault have got through.
    async fn request(&self, batch: &[Request<'_>], deadline: Instant) -> Vec<Answer> {
        if let Some(answers) = self.exchange(batch, deadline).await {
            return answers;
        }
        let halves = batch.chunks(batch.len().div_ceil(2)).map(|half| self.request(half, deadline));
        Box::pin(join_all(halves)).await.concat()
    }

    /// `None` if one of several pushes has spoiled the batch.
    async fn exchange(&self, batch: &[Request<'_>], deadline: Instant) -> Option<Vec<Answer>> {
        let permit = timeout_at(deadline, self.requests.acquire()).await;
        let started = Instant::now();
        // A free permit is given even after the deadline.
        if permit.is_err() || started >= deadline {
            return Some(vec![Answer::Untried; batch.len()]);
        }
        let exchange = async {
            match &self.api {
                Api::Apns(apns) => Some(vec![apns.send(batch[0]).await]),
                Api::Fcm(fcm) => Some(vec![fcm.send(batch[0]).await]),
                Api::Web(web) => Some(vec![web.send(batch[0]).await]),
                Api::Expo(expo) => expo.send(batch).await,
            }
        };
        // One limit covers a request together with the renewal of its credentials and its repeat.
        let answers = timeout(self.time_limit, Box::pin(exchange)).await;
        metric::NOTIFICATION_TIME.record_in([self.provider.name()], started.elapsed().as_secs_f64());
        let answers = answers.unwrap_or_else(|_| {
            Some(vec![Answer::unreachable("it did not answer in time".to_owned()); batch.len()])
        })?;
        let confine = |(answer, request): (Answer, &Request<'_>)| match answer {
            Answer::Unavailable { cause, pause } if request.address.names_its_host() => {
                Answer::Later { cause, pause }
            }
            other => other,
        };
        Some(answers.into_iter().zip(batch).map(confine).collect())
    }

    /// Reads Expo's receipts for these tickets. It leaves out those that are not ready.
    pub async fn receipts(&self, tickets: &[&str]) -> Result<BTreeMap<String, Answer>> {
        let Api::Expo(expo) = &self.api else { return Ok(BTreeMap::new()) };
        let receipts =
            expo.receipts(tickets).await.map_err(|cause| Error::service_unavailable("Expo", cause))?;
        self.note_health(receipts.values().filter(|answer| matches!(answer, Answer::PartlyMisconfigured(_))));
        Ok(receipts)
    }

    /// Returns whether the provider has ever accepted a push from this process.
    fn note_health<'a>(&self, answers: impl IntoIterator<Item = &'a Answer>) -> bool {
        let mut health = self.health.lock();
        let mut is_working = false;
        for answer in answers {
            match answer {
                Answer::Accepted { .. } => is_working = true,
                Answer::Misconfigured(cause) => {
                    health.fault = Some((format!("check its settings: {cause}"), None))
                }
                Answer::PartlyMisconfigured(cause) => {
                    let cause = format!("check its credentials for each platform: {cause}");
                    health.partial_fault = Some((cause, Some(Instant::now() + PARTIAL_FAULT_SHOWS_FOR)));
                }
                // Once it has taken one app's notification, a mismatch is the token's fault.
                Answer::Mismatch(cause) if !health.has_accepted => {
                    health.fault =
                        Some((format!("check its settings, since it has accepted nothing: {cause}"), None));
                }
                Answer::Unavailable { cause, pause } => {
                    let until = Instant::now() + OUTAGE_SHOWS_FOR + pause.unwrap_or_default();
                    health.fault = Some((cause.clone(), Some(until)));
                }
                _ => {}
            }
        }
        if is_working {
            (health.has_accepted, health.fault) = (true, None);
        }
        health.has_accepted
    }

    /// How this replica's last requests went.
    fn check(&self) -> Result<()> {
        let health = self.health.lock();
        let mut faults = health.fault.iter().chain(&health.partial_fault);
        match faults.find(|(_, until)| until.is_none_or(|until| Instant::now() < until)) {
            Some((cause, _)) => {
                let names = [("APNs", Provider::Apns), ("FCM", Provider::Fcm), ("Expo", Provider::Expo)];
                let name = names.into_iter().find(|(_, provider)| *provider == self.provider);
                Err(Error::service_unavailable(name.map_or("Web Push", |(name, _)| name), cause.clone()))
            }
            None => Ok(()),
        }
    }
}

pub struct Providers(BTreeMap<Provider, Arc<Sender>>);

impl Providers {
    pub async fn load(settings: &Settings, database: &Database) -> anyhow::Result<Self> {
        let settings = &settings.notifications;
        let time_limit = settings.timeout_seconds.get();
        let apns = Apns::new(&settings.apns, time_limit).context("bad setting `notifications.apns.key`")?;
        let fcm =
            Fcm::new(&settings.fcm, time_limit).context("bad setting `notifications.fcm.service_account`")?;
        let apis = [
            apns.map(Api::Apns),
            fcm.map(Api::Fcm),
            Expo::new(&settings.expo, time_limit)?.map(Api::Expo),
            WebPush::load(&settings.web, time_limit, database).await?.map(Api::Web),
        ];
        let sender = |(provider, api): (Provider, Option<Api>)| {
            let at_once = if provider == Provider::Expo { expo::REQUESTS_AT_ONCE } else { REQUESTS_AT_ONCE };
            let sender = Sender {
                provider,
                api: api?,
                requests: Semaphore::new(at_once),
                time_limit,
                health: Mutex::default(),
            };
            Some((provider, Arc::new(sender)))
        };
        Ok(Self(Provider::ALL.into_iter().zip(apis).filter_map(sender).collect()))
    }

    pub fn senders(&self) -> impl Iterator<Item = &Arc<Sender>> {
        self.0.values()
    }

    pub(super) fn get(&self, provider: Provider) -> Option<&Sender> {
        self.0.get(&provider).map(Arc::as_ref)
    }

    pub fn check_all(&self) -> BTreeMap<Provider, Result<()>> {
        self.0.iter().map(|(provider, sender)| (*provider, sender.check())).collect()
    }

    /// The public key that a browser needs to subscribe.
    pub fn web_push_key(&self) -> Option<&str> {
        match &self.get(Provider::Web)?.api {
            Api::Web(web) => Some(&web.public_key),
            _ => None,
        }
    }

    /// Refuses an address to which nothing could be sent.
    pub(super) fn check_address(&self, address: &Address) -> Result<()> {
        let name = address.provider().name();
        match (self.get(address.provider()).map(|sender| &sender.api), address) {
            (None, _) => Err(Error::invalid(format!(
                "provider: this server has no [notifications.{name}] in its settings"
            ))),
            (Some(Api::Web(web)), Address::Web(subscription)) => web.check(subscription),
            _ => Ok(()),
        }
    }
}
