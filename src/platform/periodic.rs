//! Helpers for periodic tasks and timers.

use std::{sync::LazyLock, time::Duration};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::model::Result;

/// Runs `pass` at once and then after each `pause`, until `stop`. A running pass is never cancelled.
///
/// Consecutive failures are logged once, so an outage does not flood the log.
pub async fn every<F>(pause: Duration, name: &str, stop: &CancellationToken, mut pass: impl FnMut() -> F)
where
    F: Future<Output = Result<()>>,
{
    let mut failing = false;
    while !stop.is_cancelled() {
        let outcome = pass().await;
        match &outcome {
            Err(error) if !failing => {
                tracing::warn!(task = name, cause = error.cause(), "failing; will retry")
            }
            Ok(()) if failing => tracing::info!(task = name, "working again"),
            _ => {}
        }
        failing = outcome.is_err();
        stop.run_until_cancelled(tokio::time::sleep(pause)).await;
    }
}

/// Returns the instant `pause` from now, rounded down to 100 ms so that the timers of many idle connections fire in one
/// wake-up.
pub fn coarsely_after(pause: Duration) -> Instant {
    const STEP_NANOS: u128 = 100_000_000;
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let origin = *ORIGIN;
    let exact = Instant::now() + pause;
    exact - Duration::from_nanos(((exact - origin).as_nanos() % STEP_NANOS) as u64)
}
