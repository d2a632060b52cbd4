//! Keeps background work to a share of the database's time, so that sends seldom wait behind it.

use tokio::time::{Instant, sleep};

/// A step is followed by a pause of this many times its length.
const PAUSE_PER_WORK: u32 = 2;

/// Runs one step, and then pauses. A busy database makes the step slower, and so the pause longer.
pub async fn paced<T>(step: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let outcome = step.await;
    sleep(PAUSE_PER_WORK * started.elapsed()).await;
    outcome
}
