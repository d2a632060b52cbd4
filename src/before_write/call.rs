//! Calls the hook, and turns its answer, or the lack of one, into a verdict.

use std::hash::{BuildHasher, RandomState};

use anyhow::Context;
use parking_lot::Mutex;
use reqwest::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use tokio::time::Instant;

use super::{
    breaker::HookBreaker,
    request::{Check, CheckedAction, Replacement},
};
use crate::{
    config::{Count, OnFailure, Secret, Settings},
    model::{Error, Result, UserId, random_token},
    platform::{FairQueue, RateLimit, RequestSigner, http_cause, http_client, read_body},
    telemetry::metric,
};

const CALLS_PER_USER: usize = 32;
const CALLS_IN_ALL: usize = 512;
/// A replacement can be as large as a request, and a JSON encoder that escapes every character makes it six times that.
const ANSWER_BYTES_PER_BODY_BYTE: usize = 6;

pub struct BeforeWrite {
    url: Secret,
    signer: RequestSigner,
    client: reqwest::Client,
    on_failure: OnFailure,
    answer_bytes_max: usize,
    calls: FairQueue,
    /// Gives the key in `calls`, since a user who is signing in for the first time has no key yet.
    hasher: RandomState,
    breaker: Mutex<HookBreaker>,
    log_lines: RateLimit,
}

#[derive(Deserialize)]
struct Answer {
    allow: bool,
    replace: Option<Box<RawValue>>,
    /// Any value is accepted, so that a refusal with a bad `detail` still refuses.
    detail: Option<Value>,
}

impl BeforeWrite {
    /// Returns `None` if `before_write.url` is not set. This makes no request.
    pub fn new(Settings { before_write: hook, limits, .. }: &Settings) -> anyhow::Result<Option<Self>> {
        let Some(url) = hook.url.clone() else { return Ok(None) };
        let secrets = hook.secret.iter().chain(&hook.previous_secret).map(Secret::expose);
        Ok(Some(Self {
            url,
            signer: RequestSigner::new(secrets).context("bad setting `before_write`")?,
            client: http_client(hook.timeout_seconds.get())?,
            on_failure: hook.on_failure,
            answer_bytes_max: ANSWER_BYTES_PER_BODY_BYTE * limits.body_bytes.get(),
            calls: FairQueue::new(CALLS_PER_USER, Some(CALLS_IN_ALL), hook.timeout_seconds.get()),
            hasher: RandomState::new(),
            breaker: Mutex::default(),
            log_lines: RateLimit::per_minute(true, Count::new(10), "too many log lines"),
        }))
    }

    /// Asks the hook, and fails unless the write may go ahead. If the hook replaces any field, the result is what
    /// `replace` makes of that. Never call this inside a transaction.
    pub async fn check<T>(
        &self,
        check: Check<'_, impl Serialize>,
        replace: impl FnOnce(Replacement) -> Result<T>,
    ) -> Result<Option<T>> {
        let body = serde_json::to_string(&check).map_err(Error::fault)?;
        // A full queue refuses even with `on_failure = "allow"`, or a flood would be a way around the hook.
        let permit = self.calls.take(self.hasher.hash_one(check.caller()) as i64).await;
        let _permit = permit.inspect_err(|error| self.report(&error.cause()))?;
        let (outcome, verdict) = match self.ask(check.caller(), body).await {
            Ok(Answer { allow: false, detail, .. }) => {
                let detail = detail.as_ref().and_then(Value::as_str).filter(|detail| !detail.is_empty());
                ("refused", Err(Error::Refused(detail.unwrap_or("this app does not allow that").to_owned())))
            }
            Ok(Answer { replace: None, .. }) => ("allowed", Ok(None)),
            Ok(Answer { replace: Some(fields), .. }) => {
                match replacement(check.action, &fields).and_then(replace) {
                    Ok(replaced) => ("replaced", Ok(Some(replaced))),
                    // The hook has objected to the original, so `on_failure` must not let that through.
                    Err(error) => {
                        self.report(&format!("its `replace` cannot be used: {error}"));
                        return Err(Error::Refused(
                            "this app's check gave a replacement that cannot be used".to_owned(),
                        ));
                    }
                }
            }
            Err(cause) => {
                self.report(&cause);
                return match self.on_failure {
                    OnFailure::Allow => Ok(None),
                    OnFailure::Refuse => {
                        Err(Error::service_unavailable("the app's before-write hook", cause))
                    }
                };
            }
        };
        metric::CHECKS.add_to([outcome], 1);
        verdict
    }

    pub fn is_tripped(&self) -> bool {
        self.breaker.lock().is_tripped()
    }

    /// The error is the cause, which never quotes the answer, since that may quote the user's text.
    async fn ask(&self, user: Option<&UserId>, body: String) -> Result<Answer, String> {
        self.breaker.lock().admit(user, self.on_failure).map_err(|cause| cause.to_string())?;
        let started = Instant::now();
        let answer = self.post(body).await;
        metric::CHECK_TIME.record(started.elapsed().as_secs_f64());
        match &answer {
            Ok(_) => self.breaker.lock().succeed(),
            Err(cause) => self.breaker.lock().fail(user, cause),
        }
        answer
    }

    async fn post(&self, body: String) -> Result<Answer, String> {
        let mut request = self.client.post(self.url.expose()).header(CONTENT_TYPE, "application/json");
        for (name, value) in self.signer.headers(format!("msg_{}", random_token(24)), &body) {
            request = request.header(name, value);
        }
        let response = request.body(body).send().await.map_err(http_cause)?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()));
        }
        let answer = read_body(response, self.answer_bytes_max).await?;
        serde_json::from_slice(&answer)
            .map_err(|_| "its answer is not a JSON object with `allow` as true or false".to_owned())
    }

    fn report(&self, cause: &str) {
        metric::CHECKS.add_to(["failed"], 1);
        if self.log_lines.spend(0, 1).is_ok() {
            tracing::warn!(cause, "the before-write hook failed");
        }
    }
}

fn replacement(action: CheckedAction, fields: &RawValue) -> Result<Replacement> {
    let allowed = action.replaceable_fields();
    let replacement = serde_json::from_str::<Replacement>(fields.get()).ok();
    replacement.filter(|replacement| replacement.fields().all(|field| allowed.contains(&field))).ok_or_else(
        || {
            Error::invalid(format!(
                "for this action it may have only these fields, with their types: {allowed:?}"
            ))
        },
    )
}
