//! `tidings health`: checks a server's readiness.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::output::print;
use crate::{
    client::{ServerAddress, api_client},
    config::Settings,
};

/// Longer than the server's own 3 s timeout for its database.
const TIME_LIMIT: Duration = Duration::from_secs(4);

/// This needs no key and writes no files, so a container image can use it as its health check.
pub async fn run(settings: &Settings, target: &ServerAddress) -> Result<()> {
    let root = target.url(settings.listen)?;
    let asked = api_client(&root, TIME_LIMIT)?.get(root.join("readyz")?).send().await;
    let status = asked.with_context(|| format!("cannot reach {root}; is the server running?"))?.status();
    ensure!(status == 200, "{root} is not ready ({status}): it is stopping, or its database is unavailable");
    print("ready")
}
