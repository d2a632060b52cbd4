//! What the calls to an app's own servers have in common.

use std::time::Duration;

use anyhow::Context;
use reqwest::{Client, redirect::Policy};

/// It follows no redirect, so that only what the operator named is ever asked.
pub fn http_client(time_limit: Duration) -> anyhow::Result<Client> {
    Client::builder()
        .user_agent(concat!("tidings/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .connect_timeout(time_limit / 2)
        .timeout(time_limit)
        .build()
        .context("cannot make an HTTP client; it needs CA certificates, even for http")
}

/// Leaves out the URL, which may hold a secret.
pub fn http_cause(error: reqwest::Error) -> String {
    match error.is_timeout() {
        true => "it did not answer in time".to_owned(),
        false => format!("{:#}", anyhow::Error::new(error.without_url())),
    }
}
