//! What the settings file and the environment have in common: dotted keys, lists, and secrets that can be in files.

use anyhow::{Result, ensure};
use serde_json::Value;

/// Each of these can also be given as `<key>_file`.
pub const SECRETS: [&str; 16] = [
    "database_url",
    "redis_url",
    "amqp_url",
    "opensearch_url",
    "admin_key",
    "jwt_secret",
    "jwt_previous_secrets",
    "before_write.url",
    "before_write.secret",
    "before_write.previous_secret",
    "notifications.apns.key",
    "notifications.fcm.service_account",
    "notifications.expo.access_token",
    "s3.access_key",
    "s3.secret_key",
    "s3.session_token",
];

pub struct Assignment {
    /// Dotted, as in `limits.rate`.
    pub key: String,
    pub value: Value,
    pub source: String,
}

pub fn pointer(key: &str) -> String {
    format!("/{}", key.replace('.', "/"))
}

pub fn secret_in_file(key: &str) -> Option<&str> {
    key.strip_suffix("_file").filter(|key| SECRETS.contains(key))
}

pub fn list<'a>(items: impl Iterator<Item = &'a str>) -> Value {
    items.map(str::trim).filter(|item| !item.is_empty()).collect()
}

/// Refuses a value with quotes around it. Some env files strip them and others do not, so whether they belong to a
/// secret cannot be guessed.
pub fn check_unquoted(text: &str) -> Result<()> {
    let is_quoted = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')]
        .into_iter()
        .any(|(open, close)| text.trim().strip_prefix(open).is_some_and(|rest| rest.ends_with(close)));
    ensure!(
        !is_quoted,
        "it has quotes around it, which would become part of the value; remove them, or if they belong to it, \
         give it in the settings file"
    );
    Ok(())
}
