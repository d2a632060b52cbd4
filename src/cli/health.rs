use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::output::print;
use crate::{
    client::{ServerAddress, api_client},
    config::Settings,
};

/// The server gives its database 3 s.
const TIME_LIMIT: Duration = Duration::from_secs(4);

/// Needs no key and writes nothing, so that an image needs no other program for its health check.
pub async fn run(settings: &Settings, target: &ServerAddress) -> Result<()> {
    let root = target.url(settings.listen)?;
    let asked = api_client(&root, TIME_LIMIT)?.get(root.join("readyz")?).send().await;
    let status = asked.with_context(|| format!("cannot reach {root}; is the server running?"))?.status();
    ensure!(status == 200, "{root} is not ready ({status}): it is stopping, or its database is away");
    print("ready")
}
