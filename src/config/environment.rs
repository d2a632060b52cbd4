//! Reads settings from environment variables, as shells, Compose and hosting platforms pass them.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    net::{IpAddr, SocketAddr},
};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;

use super::keys::{Assignment, check_unquoted, list, pointer, secret_in_file};

/// Variables that the command-line parser reads. They are not settings.
const OTHER_VARIABLES: [&str; 3] = ["TIDINGS_CONFIG", "TIDINGS_URL", "TIDINGS_TOKEN"];
/// A blank variable counts as unset, except for these. Their defaults would put the data somewhere else, or allow every
/// origin where none was meant.
const BLANK_IS_A_VALUE: [&str; 4] = ["database_url", "database_url_file", "data_dir", "cors_origins"];
/// The variables in which hosting platforms name the database that they have attached.
const PLATFORM_DATABASES: [&str; 5] =
    ["DATABASE_URL", "MYSQL_URL", "JAWSDB_URL", "JAWSDB_MARIA_URL", "CLEARDB_DATABASE_URL"];
const DEFAULT_PORT: u16 = 8080;

/// Returns the settings that the environment gives, and the `TIDINGS_*` variables that are not settings.
pub fn from_environment(
    environment: impl Iterator<Item = (OsString, OsString)>,
    defaults: &Value,
) -> Result<(Vec<Assignment>, Vec<String>)> {
    let environment =
        BTreeMap::from_iter(environment.map(|(name, text)| (name.to_string_lossy().into_owned(), text)));
    let mut assignments = Vec::new();
    let mut unknown = Vec::new();
    for (name, text) in &environment {
        let Some(key) = name.strip_prefix("TIDINGS_").filter(|_| !OTHER_VARIABLES.contains(&&**name)) else {
            continue;
        };
        let key = key.to_lowercase().replace("__", ".");
        let default = match defaults.pointer(&pointer(&key)) {
            None if secret_in_file(&key).is_some() => &Value::Null,
            Some(default) if !default.is_object() => default,
            _ => {
                unknown.push(name.clone());
                continue;
            }
        };
        // An env file saved on Windows leaves a carriage return on every value.
        let text = text.to_str().with_context(|| format!("{name} is not UTF-8"))?.trim();
        if text.is_empty() && !BLANK_IS_A_VALUE.contains(&&*key) {
            continue;
        }
        let value = match text.trim_matches(['[', ']']).parse() {
            Ok(address) if key == "listen" => with_platform_port(address, environment.get("PORT")),
            _ => parse(&key, text, default),
        };
        let value = value.with_context(|| format!("bad setting `{key}` (from {name})"))?;
        assignments.push(Assignment { key, value, source: name.clone() });
    }
    Ok((assignments, unknown))
}

/// The type of the default decides how the text is parsed, so a secret made of digits stays a string.
fn parse(key: &str, text: &str, default: &Value) -> Result<Value> {
    check_unquoted(text)?;
    match default {
        Value::Bool(_) | Value::Number(_) => {
            Ok(serde_json::from_str(&text.to_lowercase()).unwrap_or_else(|_| text.into()))
        }
        _ if key == "webhooks" => serde_json::from_str(text)
            .map_err(|_| anyhow!(r#"expected JSON, as in [{{"url":"…","secret":"…"}}]"#)),
        _ if key == "api_keys" => serde_json::from_str(text)
            .map_err(|_| anyhow!(r#"expected JSON, as in [{{"name":"…","key":"…","scope":"backend"}}]"#)),
        Value::Array(_) if text.starts_with("[\"") => serde_json::from_str(text)
            .map_err(|_| anyhow!("expected a JSON list, or items with commas between them")),
        Value::Array(_) => text.split(',').try_for_each(check_unquoted).map(|()| list(text.split(','))),
        _ => Ok(text.into()),
    }
}

/// Completes an address that has no port, as the container's is.
fn with_platform_port(address: IpAddr, port: Option<&OsString>) -> Result<Value> {
    let port = port.map(|port| port.to_string_lossy().trim().to_owned()).filter(|port| !port.is_empty());
    let port = port.map_or(Ok(DEFAULT_PORT), |port| port.parse()).context("PORT is not a port number")?;
    Ok(SocketAddr::new(address, port).to_string().into())
}

/// Fails if a hosting platform has attached a MySQL database. Call it before creating a SQLite database, which such a
/// platform would throw away with the container's disk.
pub fn check_for_platform_database() -> Result<()> {
    for name in PLATFORM_DATABASES {
        let url = std::env::var(name).unwrap_or_default().trim_start_matches([' ', '"', '\'']).to_lowercase();
        if ["mysql", "mariadb", "jdbc:mysql", "jdbc:mariadb"].iter().any(|scheme| url.starts_with(scheme)) {
            bail!(
                "{name} names a MySQL server, but Tidings does not read it and would create a SQLite database; \
                 set TIDINGS_DATABASE_URL to use that server, or unset {name} for the first start to use SQLite"
            );
        }
    }
    Ok(())
}
