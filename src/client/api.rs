//! A running server's HTTP API, called with the admin key.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use reqwest::{Method, RequestBuilder, StatusCode, header::HeaderMap};
use serde_json::Value;
use url::Url;

use super::connect::api_client;
use crate::{
    config::{Secret, Settings},
    platform::{DataDir, http_cause},
};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const WRONG_KEY: &str = "the server refused the admin key; use its data folder, or set TIDINGS_ADMIN_KEY";
/// How long [`Api::insist`] pauses in all, which covers a restart or a failover.
const OUTAGE_WAIT: Duration = Duration::from_secs(120);

pub struct Answer {
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// The server's reason for refusing one request.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

/// A failure that may pass.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Outage(String);

#[derive(Clone)]
pub struct Api {
    pub root: Url,
    admin_key: Secret,
    http: reqwest::Client,
}

impl Api {
    pub fn new(root: Url, settings: &Settings) -> Result<Self> {
        let admin_key = match &settings.admin_key {
            Some(key) => key.clone(),
            // Do not generate a key here, because no server would know it.
            None if !settings.data_dir.join("admin_key").exists() => bail!(
                "there is no admin key in {}; give the server's --data-dir, or set TIDINGS_ADMIN_KEY",
                settings.data_dir.display()
            ),
            None => DataDir::open(&settings.data_dir)?.secret("admin_key")?,
        };
        Ok(Self { http: api_client(&root, TIME_LIMIT)?, root, admin_key })
    }

    /// Builds a URL from path segments. Each is percent-encoded, so it may be any id.
    pub fn route(&self, segments: &[&str]) -> Url {
        let mut url = self.root.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(segments);
        url
    }

    pub async fn get_text(&self, url: Url) -> Result<String> {
        self.call(self.http.get(url)).await
    }

    pub async fn get(&self, url: Url) -> Result<Value> {
        self.parse(&self.get_text(url).await?)
    }

    pub async fn post(&self, url: Url, body: &Value) -> Result<Value> {
        self.parse(&self.submit(url, body).await?)
    }

    /// Like `post`, but does not parse the response, which may be empty.
    pub async fn submit(&self, url: Url, body: &Value) -> Result<String> {
        self.call(self.http.post(url).json(body)).await
    }

    /// Starts a request with the admin key.
    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.http.request(method, url).bearer_auth(self.admin_key.expose())
    }

    /// Sends a request that is safe to repeat, until the server takes or refuses it. The outer error is one that any
    /// other request would get too.
    pub async fn insist(
        &self,
        request: impl Fn() -> Result<RequestBuilder>,
    ) -> Result<Result<Answer, Refusal>> {
        let attempt = || async {
            let unreachable = |error| Outage(format!("cannot reach {}: {}", self.root, http_cause(error)));
            let response = request()?.send().await.map_err(unreachable)?;
            let (status, headers) = (response.status(), response.headers().clone());
            let body = response.bytes().await.map_err(unreachable)?;
            if status.is_success() {
                return Ok(Ok(Answer { headers, body }));
            }
            let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
            let detail =
                problem["detail"].as_str().map_or(format!("the server answered {status}"), str::to_owned);
            ensure!(status != StatusCode::UNAUTHORIZED, WRONG_KEY);
            ensure!(problem["reason"] != "scope" && status != StatusCode::INTERNAL_SERVER_ERROR, detail);
            ensure!(!status.is_server_error() && status != StatusCode::TOO_MANY_REQUESTS, Outage(detail));
            Ok(Err(Refusal(detail)))
        };
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_secs(2))
            .with_total_delay(Some(OUTAGE_WAIT))
            .without_max_times();
        attempt.retry(pauses).when(anyhow::Error::is::<Outage>).await
    }

    /// Starts a request with a user's token in place of the admin key. `path` must already be percent-encoded.
    pub fn as_user(&self, token: &str, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.root)).bearer_auth(token)
    }

    fn parse(&self, text: &str) -> Result<Value> {
        let answer = serde_json::from_str(text).ok().filter(Value::is_object);
        answer.with_context(|| format!("{} does not answer as Tidings does", self.root))
    }

    async fn call(&self, request: RequestBuilder) -> Result<String> {
        let sent = request.bearer_auth(self.admin_key.expose()).send().await;
        let response = sent.with_context(|| format!("cannot reach {}; is the server running?", self.root))?;
        let status = response.status();
        let path = response.url().path().to_owned();
        ensure!(status != 401, WRONG_KEY);
        let body = response.text().await?;
        if status.is_success() {
            return Ok(body);
        }
        match self.parse(&body).unwrap_or_default()["detail"].as_str() {
            Some(detail) if detail.starts_with("no such route") => {
                bail!("{} has no {path}; if the server has an `admin_listen`, give that as --url", self.root)
            }
            Some(detail) => bail!("{detail} ({status} from {path})"),
            None => bail!("{path} answered {status}"),
        }
    }
}
