//! Limits how many hellos are processed at once.

use std::{
    pin::pin,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use crate::model::{Error, Result};

const AT_ONCE: usize = 16;
const WAIT: Duration = Duration::from_secs(2);
/// While other hellos are succeeding, a hello waits up to this many times [`WAIT`], because refusing it would cost a
/// new connection.
const WAITS_MAX: usize = 5;

pub struct HelloQueue {
    permits: Semaphore,
    successes: AtomicU64,
}

impl Default for HelloQueue {
    fn default() -> Self {
        Self { permits: Semaphore::new(AT_ONCE), successes: AtomicU64::new(0) }
    }
}

impl HelloQueue {
    pub async fn take(&self) -> Result<SemaphorePermit<'_>> {
        let mut turn = pin!(self.permits.acquire());
        for _ in 0..WAITS_MAX {
            let successes = self.successes.load(Relaxed);
            match timeout(WAIT, &mut turn).await {
                Ok(turn) => return Ok(turn.expect("the semaphore is never closed")),
                Err(_) if self.successes.load(Relaxed) == successes => break,
                Err(_) => {}
            }
        }
        Err(Error::Unavailable("too many devices are connecting at once"))
    }

    pub fn note_success(&self) {
        self.successes.fetch_add(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_hello_waits_longer_in_a_queue_that_moves_but_not_for_ever() {
        let turns = HelloQueue::default();
        let start = Instant::now();
        let _held = turns.permits.acquire_many(AT_ONCE as u32).await;
        assert!(turns.take().await.is_err() && start.elapsed() == WAIT);
        let succeed = async {
            loop {
                sleep(WAIT / 3).await;
                turns.note_success();
            }
        };
        tokio::select! { turn = turns.take() => assert!(turn.is_err()), () = succeed => {} }
        assert_eq!(start.elapsed(), WAIT * 6);
    }
}
