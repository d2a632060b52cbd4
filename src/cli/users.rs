//! Finds and shows the users whom an operator names.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::operator::{cell, rows};
use crate::client::Api;

/// Finds the id of the one user whom the text means.
pub async fn user_id(api: &Api, text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "a user's id, username or name cannot be blank");
    let mut route = api.route(&["admin", "v1", "users"]);
    route.query_pairs_mut().append_pair("q", text);
    let found = api.get(route).await?;
    let candidates = Vec::from_iter(rows(&found["items"]));
    let described =
        Vec::from_iter(candidates.iter().map(|user| named(&user["id"], &user["name"]))).join(", ");
    match candidates[..] {
        // The route that gets it will say that there is no such user.
        [] => Ok(text.to_owned()),
        [user, ..] if user["is_exact"] == false => {
            bail!("there is no user {text:?}; did you mean {described}?")
        }
        [user] => {
            if user["id"] != text {
                eprintln!("Taking {text:?} to mean {described}.");
            }
            Ok(user["id"].as_str().unwrap_or(text).to_owned())
        }
        _ => bail!("{text:?} could mean several users; give one of their ids: {described}"),
    }
}

pub async fn optional_user(api: &Api, text: Option<String>) -> Result<Option<String>> {
    let Some(text) = text else { return Ok(None) };
    user_id(api, &text).await.map(Some)
}

/// Formats a user as `u~1 (Ann)`, or as the id alone if the name adds nothing.
pub fn named(id: &Value, name: &Value) -> String {
    if name.is_null() || name == id { cell(id) } else { format!("{} ({})", cell(id), cell(name)) }
}
