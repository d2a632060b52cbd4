//! Runs long background work that must survive a crash, such as an erasure or a reindex.
//!
//! A task keeps what it has left to do in SQL. One replica at a time works on it, under a lease. If that replica dies,
//! another finds the same work pending and carries on.

use std::{collections::HashMap, hash::Hash, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::leases::Leases;
use crate::{
    model::{Error, Result},
    platform::every,
};

const FIRST_RETRY: Duration = Duration::from_secs(2);

#[async_trait]
pub trait ResumableTask: Send + Sync {
    /// The name of the task's lease, which also identifies the task in logs.
    const NAME: &str;

    /// One piece of work, such as one user's erasure.
    type Work: Clone + Eq + Hash + Send + Sync;

    /// Reads the work that has not finished, in the order in which to do it.
    async fn pending(&self) -> Result<Vec<Self::Work>>;

    /// Does the work in short steps, and calls [`TaskLease::renew`] between them.
    ///
    /// The call can be cancelled at any point and made again on any replica, so each step must be idempotent.
    async fn resume(&self, work: &Self::Work, lease: &TaskLease<'_>) -> Result<()>;
}

#[derive(Clone, Copy)]
pub struct Schedule {
    /// The pause between polls for pending work.
    pub poll: Duration,
    pub lease_time: Duration,
    /// The cap on the exponential backoff for work that has failed.
    pub longest_retry: Duration,
}

pub struct TaskLease<'a> {
    leases: &'a Leases,
    name: &'static str,
    time: Duration,
}

impl TaskLease<'_> {
    /// Fails if another replica has taken the task over.
    pub async fn renew(&self) -> Result<()> {
        if self.hold().await? { Ok(()) } else { Err(TAKEN_OVER) }
    }

    async fn hold(&self) -> Result<bool> {
        self.leases.hold(self.name, self.time).await
    }
}

pub const TAKEN_OVER: Error = Error::Unavailable("another replica has taken over");

struct Retry {
    failed_at: Instant,
    pause: Duration,
    /// The cause is logged only when it changes.
    cause: String,
}

/// Polls for the task's pending work and runs it under the lease, until `stop`. Work that fails is retried with
/// backoff, and does not hold up the task's other work.
pub async fn run_task<T: ResumableTask>(
    task: &T,
    schedule: Schedule,
    leases: &Leases,
    stop: &CancellationToken,
) {
    let lease = TaskLease { leases, name: T::NAME, time: schedule.lease_time };
    let retries = Mutex::new(HashMap::<T::Work, Retry>::new());
    let passes = every(schedule.poll, T::NAME, stop, || async {
        retries
            .lock()
            .retain(|_, retry| retry.failed_at.elapsed() < 2 * schedule.longest_retry + schedule.poll);
        for work in task.pending().await? {
            if retries.lock().get(&work).is_some_and(|retry| retry.failed_at.elapsed() < retry.pause) {
                continue;
            }
            if !lease.hold().await? {
                break;
            }
            if let Err(error) = task.resume(&work, &lease).await {
                let mut retries = retries.lock();
                let cause = error.cause();
                if retries.get(&work).is_none_or(|retry| retry.cause != cause) {
                    tracing::warn!(task = T::NAME, cause, "not finished; will retry");
                }
                let pause = retries.get(&work).map_or(FIRST_RETRY, |retry| 2 * retry.pause);
                retries.insert(
                    work,
                    Retry { failed_at: Instant::now(), pause: pause.min(schedule.longest_retry), cause },
                );
            }
        }
        Ok(())
    });
    stop.run_until_cancelled(passes).await;
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;
    use crate::{model::ReplicaId, platform::testing};

    /// Work 1 always fails, and work 2 succeeds.
    struct HalfBroken(mpsc::UnboundedSender<i64>);

    #[async_trait]
    impl ResumableTask for HalfBroken {
        const NAME: &str = "test";
        type Work = i64;

        async fn pending(&self) -> Result<Vec<i64>> {
            Ok(vec![1, 2])
        }

        async fn resume(&self, work: &i64, lease: &TaskLease<'_>) -> Result<()> {
            lease.renew().await?;
            self.0.send(*work).unwrap();
            if *work == 1 { Err(Error::fault("on purpose")) } else { Ok(()) }
        }
    }

    #[tokio::test]
    async fn work_that_fails_backs_off_alone_and_no_other_replica_gets_the_lease() {
        let (database, _folder) = testing::database().await;
        let [first, second] =
            [(); 2].map(|()| Leases { database: database.clone(), owner: ReplicaId::generate() });
        let hour = Duration::from_secs(3600);
        let schedule = Schedule { poll: Duration::ZERO, lease_time: hour, longest_retry: hour };
        let (resumed, mut seen) = mpsc::unbounded_channel();
        let task = HalfBroken(resumed);
        let stop = CancellationToken::new();
        let watch = async {
            assert_eq!([seen.recv().await, seen.recv().await, seen.recv().await], [1, 2, 2].map(Some));
            assert!(TaskLease { leases: &second, name: "test", time: hour }.renew().await.is_err());
            stop.cancel();
        };
        tokio::join!(run_task(&task, schedule, &first, &stop), watch);
    }
}
