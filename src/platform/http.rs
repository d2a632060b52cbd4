//! The HTTP client for calls to the app's own servers: webhooks, the before-write hook and JWKS.

use std::time::Duration;

use anyhow::Context;
use reqwest::{Client, Response, redirect::Policy};

use crate::trust;

/// Builds a client that follows no redirects, so that it only ever requests URLs that the operator configured.
pub fn http_client(time_limit: Duration) -> anyhow::Result<Client> {
    Client::builder()
        .user_agent(concat!("tidings/", env!("CARGO_PKG_VERSION")))
        .tls_certs_merge(trust::added_for_http())
        .redirect(Policy::none())
        .connect_timeout(time_limit / 2)
        .timeout(time_limit)
        .build()
        .context("cannot make an HTTP client; it needs CA certificates, even for http")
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
