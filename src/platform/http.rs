//! The HTTP client for calls to the app's own servers: webhooks and JWKS.

use std::time::Duration;

use anyhow::Context;
use reqwest::{Client, redirect::Policy};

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

/// Describes the error without its URL, which may contain a secret.
pub fn http_cause(error: reqwest::Error) -> String {
    match error.is_timeout() {
        true => "it did not answer in time".to_owned(),
        false => format!("{:#}", anyhow::Error::new(error.without_url())),
    }
}
