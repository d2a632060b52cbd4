//! The fence, which blocks reads and writes until the monitor has verified the database server that they would reach.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::Instant};

use crate::{
    model::{Error, Result, StoreFailure},
    telemetry::metric,
};

/// A verification expires after this long, so a replica that resumes after being frozen waits for a new one.
pub const VERIFIED_FOR: Duration = Duration::from_millis(2500);

#[derive(Default)]
pub struct Fence(watch::Sender<FenceState>);

#[derive(Default)]
enum FenceState {
    /// Everything passes. Commands have no monitor, and a server has none until it has migrated.
    #[default]
    Unmonitored,
    Open {
        /// A named lock that the monitor holds. It exists on the verified MySQL server and on no other.
        lock: Arc<str>,
        opened_at: Instant,
        verified_at: Instant,
    },
    Closed {
        /// When the monitor's last failed attempt began, and why it failed.
        failure: Option<(Instant, Arc<str>)>,
    },
    /// Closed for good. A replica that restarts gets a new fence.
    Sealed,
}

impl FenceState {
    fn is_passable(&self) -> bool {
        match self {
            Self::Unmonitored => true,
            Self::Open { verified_at, .. } => verified_at.elapsed() < VERIFIED_FOR,
            Self::Closed { .. } | Self::Sealed => false,
        }
    }
}

impl Fence {
    pub fn is_passable(&self) -> bool {
        self.0.borrow().is_passable()
    }

    pub fn is_monitored(&self) -> bool {
        !matches!(*self.0.borrow(), FenceState::Unmonitored)
    }

    /// Waits until the fence is open. A closed fence fails the call only when a verification that began after the call
    /// fails, so a stale failure is never reported for a database that has recovered. The caller sets the time limit.
    pub async fn pass(&self) -> Result<()> {
        if self.is_passable() {
            return Ok(());
        }
        let asked_at = Instant::now();
        let mut states = self.0.subscribe();
        loop {
            match &*states.borrow_and_update() {
                state if state.is_passable() => return Ok(()),
                FenceState::Closed { failure: Some((tried_at, cause)) } if *tried_at >= asked_at => {
                    metric::DEPENDENCY_FAILURES.add_to(["database"], 1);
                    return Err(Error::store(StoreFailure::Unavailable, &**cause));
                }
                FenceState::Sealed => {
                    return Err(Error::Unavailable("this replica is starting again after a failover"));
                }
                _ => {}
            }
            states.changed().await.expect("the fence holds the sender");
        }
    }

    /// The name of the monitor's lock, if the fence is open. A connection that sees it has reached the verified server.
    pub fn lock(&self) -> Option<Arc<str>> {
        match &*self.0.borrow() {
            FenceState::Open { lock, .. } => Some(lock.clone()),
            _ => None,
        }
    }

    /// Whether a pooled connection of this age may be used. One that was made before the fence last opened may lead to
    /// a former primary.
    pub fn admits_connection_aged(&self, age: Duration) -> bool {
        match &*self.0.borrow() {
            FenceState::Unmonitored => true,
            FenceState::Open { opened_at, .. } => age <= opened_at.elapsed(),
            FenceState::Closed { .. } | FenceState::Sealed => false,
        }
    }

    /// Closes the fence if it is still open under the lock `suspect`, which makes the monitor reconnect.
    pub fn close_if_under(&self, suspect: &str) {
        self.0.send_if_modified(|state| {
            let is_current = matches!(state, FenceState::Open { lock, .. } if **lock == *suspect);
            if is_current {
                *state = FenceState::Closed { failure: None };
            }
            is_current
        });
    }

    pub(super) async fn closed(&self) {
        let _ = self.0.subscribe().wait_for(|state| !matches!(state, FenceState::Open { .. })).await;
    }

    pub(super) fn open(&self, lock: Arc<str>, verified_at: Instant) {
        self.0.send_replace(FenceState::Open { lock, opened_at: Instant::now(), verified_at });
    }

    pub(super) fn keep_open(&self, checked_at: Instant) {
        self.0.send_modify(|state| {
            if let FenceState::Open { verified_at, .. } = state {
                *verified_at = checked_at;
            }
        });
    }

    pub(super) fn close(&self, failure: Option<(Instant, Arc<str>)>) {
        self.0.send_replace(FenceState::Closed { failure });
    }

    pub(super) fn seal(&self) {
        self.0.send_replace(FenceState::Sealed);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::poll;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_caller_hears_only_of_a_try_that_began_after_it_asked() {
        let fence = Fence::default();
        let earlier = Instant::now();
        tokio::time::advance(Duration::from_millis(1)).await;
        fence.close(Some((earlier, "old".into())));
        let mut passing = Box::pin(fence.pass());
        assert!(poll!(&mut passing).is_pending());
        fence.close(Some((Instant::now(), "new".into())));
        assert_eq!(passing.await.unwrap_err().cause(), "new");
    }

    #[tokio::test(start_paused = true)]
    async fn a_verification_runs_out_and_an_old_connection_is_not_admitted() {
        let fence = Fence::default();
        fence.open("lock".into(), Instant::now());
        fence.close_if_under("an earlier lock");
        fence.pass().await.unwrap();
        tokio::time::advance(VERIFIED_FOR).await;
        assert!(
            fence.admits_connection_aged(VERIFIED_FOR) && !fence.admits_connection_aged(2 * VERIFIED_FOR)
        );
        let mut passing = Box::pin(fence.pass());
        assert!(poll!(&mut passing).is_pending());
        fence.keep_open(Instant::now());
        passing.await.unwrap();
    }
}
