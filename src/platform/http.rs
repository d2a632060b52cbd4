//! The HTTP client for calls to other servers: webhooks, the before-write hook, JWKS and push providers.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use reqwest::{
    Client, ClientBuilder, Response,
    header::{HeaderMap, RETRY_AFTER},
    redirect::Policy,
};

use crate::trust;

/// Builds a client that follows no redirects, so that it only ever requests URLs that the operator configured.
pub fn http_client(time_limit: Duration) -> anyhow::Result<Client> {
    build_client(http_client_builder(time_limit))
}

pub fn http_client_builder(time_limit: Duration) -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("tidings/", env!("CARGO_PKG_VERSION")))
        .tls_certs_merge(trust::added_for_http())
        .redirect(Policy::none())
        .connect_timeout(time_limit / 2)
        .timeout(time_limit)
}

pub fn build_client(builder: ClientBuilder) -> anyhow::Result<Client> {
    builder.build().context("cannot make an HTTP client; it needs CA certificates, even for http")
}

/// The pause that `Retry-After` asks for, as seconds or as a date. It is capped at `longest`, so that a wrong value
/// cannot stop deliveries for days.
pub fn retry_after(headers: &HeaderMap, longest: Duration) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let pause =
        seconds.or_else(|| httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok())?;
    (!pause.is_zero()).then(|| pause.clamp(Duration::from_secs(1), longest))
}

/// Reads the body of a response, unless it is larger than `bytes_max`. The error is the cause, for a log.
pub async fn read_body(mut response: Response, bytes_max: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(http_cause)? {
        body.extend(chunk);
        if body.len() > bytes_max {
            return Err(format!("its answer is larger than {} KiB", bytes_max >> 10));
        }
    }
    Ok(body)
}

/// Describes the error without its URL, which may contain a secret.
pub fn http_cause(error: reqwest::Error) -> String {
    match error.is_timeout() {
        true => "it did not answer in time".to_owned(),
        false => format!("{:#}", anyhow::Error::new(error.without_url())),
    }
}
