//! `tidings notify`: sends a test push notification.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    operator::{Operator, cell, rows, table},
    users::user_id,
};
use crate::config::Settings;

#[derive(clap::Args)]
pub struct Arguments {
    /// An id, a username or a name
    user: String,
    #[command(flatten)]
    operator: Operator,
}

pub async fn run(settings: &Settings, Arguments { user, operator }: Arguments) -> Result<()> {
    let api = operator.api(settings)?;
    let route = api.route(&["admin", "v1", "users", &user_id(&api, &user).await?, "notify"]);
    let results = api.post(route, &json!({})).await?;
    operator.show(&results, |results| {
        let row =
            |result: &Value| ["device", "provider", "state", "reason"].map(|field| cell(&result[field]));
        let none = "No device of this user has a push token.";
        vec![table(["DEVICE", "PROVIDER", "STATE", "REASON"], rows(&results["items"]).map(row), none)]
    })?;
    ensure!(
        rows(&results["items"]).any(|result| result["state"] == "accepted"),
        "no provider accepted the notification"
    );
    Ok(())
}
