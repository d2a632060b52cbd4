//! Per-user admission control, so that one user's backlog delays only that user.
//!
//! A request first waits for one of its user's few permits, and only then joins the queue that all users share.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::model::{Error, Result};

/// How many requests one user may have waiting. It is well above what an app requests at once when it starts.
const WAITING_MAX: usize = 512;

pub struct FairQueue(Arc<FairQueueInner>);

struct FairQueueInner {
    per_user: usize,
    wait: Duration,
    shared: Option<Arc<Semaphore>>,
    /// Each user's semaphore, and how many of their requests are waiting or running.
    users: Mutex<HashMap<i64, (Arc<Semaphore>, usize)>>,
}

/// Permission to run one request. Dropping it admits the next.
pub struct FairPermit {
    queue: Arc<FairQueueInner>,
    user: i64,
    permits: [Option<OwnedSemaphorePermit>; 2],
}

impl FairQueue {
    /// `per_user` limits the concurrent requests of one user, and `in_all` those of all users together. `wait` is the
    /// longest that a request may wait.
    pub fn new(per_user: usize, total: Option<usize>, wait: Duration) -> Self {
        let shared = total.map(|count| Arc::new(Semaphore::new(count)));
        Self(Arc::new(FairQueueInner { per_user, wait, shared, users: Mutex::default() }))
    }

    pub async fn take(&self, user: i64) -> Result<FairPermit> {
        let too_many = || Error::RateLimited {
            what: "you have too many requests under way",
            retry_after: Duration::ZERO,
        };
        let own = {
            let mut users = self.0.users.lock();
            let (own, count) =
                users.entry(user).or_insert_with(|| (Arc::new(Semaphore::new(self.0.per_user)), 0));
            if *count >= self.0.per_user + WAITING_MAX {
                return Err(too_many());
            }
            *count += 1;
            own.clone()
        };
        let mut turn = FairPermit { queue: self.0.clone(), user, permits: [None, None] };
        let wait = async {
            for (permit, semaphore) in
                turn.permits.iter_mut().zip([Some(own), self.0.shared.clone()].into_iter().flatten())
            {
                *permit = semaphore.acquire_owned().await.ok();
            }
        };
        match timeout(self.0.wait, wait).await {
            Ok(()) => Ok(turn),
            Err(_) => Err(Error::Unavailable("the request waited too long for its turn")),
        }
    }
}

impl Drop for FairPermit {
    fn drop(&mut self) {
        let mut users = self.queue.users.lock();
        let (_, count) =
            users.get_mut(&self.user).expect("a user stays listed while a turn of theirs exists");
        *count -= 1;
        if *count == 0 {
            users.remove(&self.user);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, poll};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_users_backlog_waits_behind_their_own_work_and_has_a_limit() {
        let queue = FairQueue::new(1, Some(1), Duration::from_secs(1));
        let first = queue.take(1).await.unwrap();
        let mut backlog =
            Vec::from_iter((0..WAITING_MAX).map(|_| tokio::task::unconstrained(queue.take(1)).boxed()));
        for waiting in &mut backlog {
            assert!(poll!(waiting).is_pending());
        }
        assert!(matches!(queue.take(1).await, Err(Error::RateLimited { .. })));

        let mut other = queue.take(2).boxed();
        assert!(poll!(&mut other).is_pending());
        drop(first);
        assert!(poll!(&mut backlog[0]).is_pending());
        let other = other.await.unwrap();
        assert!(matches!(backlog.remove(0).await, Err(Error::Unavailable(_))));
        drop((backlog, other));
        assert!(queue.0.users.lock().is_empty());
    }
}
