//! `tidings reindex`: starts a rebuild of the search index, and shows its progress.

use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::time::sleep;

use super::operator::{Operator, cell, counted};
use crate::config::Settings;

const PAUSE: Duration = Duration::from_millis(500);

/// The servers do the work, so the reindex continues if this command is stopped.
pub async fn run(settings: &Settings, operator: &Operator) -> Result<()> {
    let api = operator.api(settings)?;
    let total = api.post(api.route(&["admin", "v1", "search", "reindex"]), &json!({})).await?["total"].take();
    let style = ProgressStyle::with_template("{bar:30} {human_pos}/{human_len} events, {eta} left {msg}")?;
    let bar = ProgressBar::new(total.as_u64().unwrap_or(0)).with_style(style);
    loop {
        let status = api.get(api.route(&["admin", "v1", "status"])).await;
        let status = status.context("lost sight of the reindex, which goes on; `tidings status` shows it")?;
        let [database, opensearch] =
            ["database", "opensearch"].map(|name| &status["dependencies"][name]["error"]);
        match status["reindex"]["done"].as_u64() {
            Some(done) => bar.set_position(done),
            None if database.is_null() => break,
            None => {}
        }
        let outage = [database, opensearch].into_iter().find(|error| !error.is_null());
        bar.set_message(outage.map(|error| format!("(waiting: {})", cell(error))).unwrap_or_default());
        sleep(PAUSE).await;
    }
    bar.finish_and_clear();
    operator.show(&json!({"done": total, "total": total}), |_| {
        vec![format!("Reindexed the messages among {}.", counted(&total, "event"))]
    })
}
