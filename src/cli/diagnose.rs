//! `tidings diagnose`: prints a server's diagnostics for a bug report.

use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::json;
use tokio::time::timeout;

use super::{operator::Operator, output::print};
use crate::{config::Settings, model::Timestamp, telemetry::FailureCategory};

const TIME_LIMIT: Duration = Duration::from_secs(2);

/// If the server does not answer, this prints a snapshot that says why, and then fails.
pub async fn run(settings: &Settings, operator: &Operator) -> Result<()> {
    let api = operator.api(settings)?;
    let answer = timeout(TIME_LIMIT, api.get(api.route(&["admin", "v1", "diagnostics"]))).await;
    match answer.unwrap_or_else(|_| Err(anyhow!("no answer from {} in {TIME_LIMIT:?}", api.root))) {
        Ok(snapshot) => print(format_args!("{snapshot:#}")),
        Err(error) => {
            let server = json!({"unreadable": FailureCategory::of(&format!("{error:#}"))});
            print(format_args!("{:#}", json!({"taken_at": Timestamp::now(), "server": server})))?;
            Err(error)
        }
    }
}
