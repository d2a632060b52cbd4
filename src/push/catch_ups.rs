//! Admission control for the database reads with which devices catch up, on a socket or through `/v1/sync`.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    config::Limits,
    model::{Error, Result, UserKey},
    platform::{FairQueue, RateLimit},
};

const AT_ONCE: usize = 8;
const PER_USER: usize = 2;
/// The wait is long because a session that times out has to start again at the back of the queue.
const PERMIT_WAIT: Duration = Duration::from_secs(30);

pub struct CatchUps {
    queue: FairQueue,
    time: RateLimit,
}

impl CatchUps {
    pub fn new(limits: &Limits) -> Self {
        Self {
            queue: FairQueue::new(PER_USER, Some(AT_ONCE), PERMIT_WAIT),
            time: RateLimit::of_reads(limits),
        }
    }

    /// Runs `read` once it is admitted. A user who is over their budget of read time is delayed rather than refused,
    /// because these events must still be delivered.
    pub async fn run<T>(&self, user: UserKey, read: impl Future<Output = Result<T>>) -> Result<T> {
        let debt = self.time.charge(user.0, 0);
        if !debt.is_zero() {
            sleep(debt).await;
        }
        let _turn = self.queue.take(user.0).await?;
        let started = Instant::now();
        let outcome = read.await;
        if !outcome.as_ref().is_err_and(Error::is_outage) {
            self.time.charge_time(user.0, started.elapsed());
        }
        outcome
    }
}
