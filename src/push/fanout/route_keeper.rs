//! Keeps this replica's lease in the route store, and knows whether its routes there can be trusted.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    model::UserKey,
    platform::every,
    push::routes::{Route, Routes},
};

const PAUSE: Duration = Duration::from_millis(250);
/// A route that does not fit stays until its device returns, or it expires.
const LEFTOVERS_MAX: usize = 100_000;
const LEFTOVERS_PER_ROUND: usize = 512;

pub struct RouteKeeper {
    routes: Arc<dyn Routes>,
    /// The store outlives this process.
    pub is_shared: bool,
    /// The last renewal failed.
    pub(in crate::push) is_unavailable: AtomicBool,
    /// Refreshes asked for, and how many of those requests a finished one has covered.
    pub(in crate::push) asked: AtomicU64,
    pub(in crate::push) covered: AtomicU64,
    /// Routes of sessions that ended while the store was unavailable.
    leftovers: Mutex<Vec<(UserKey, Route)>>,
}

impl RouteKeeper {
    pub fn new(routes: Arc<dyn Routes>, is_shared: bool) -> Self {
        let [asked, covered] = [0, 0].map(AtomicU64::new);
        Self {
            routes,
            is_shared,
            is_unavailable: AtomicBool::new(false),
            asked,
            covered,
            leftovers: Mutex::default(),
        }
    }

    pub fn ask_for_refresh(&self) {
        self.asked.fetch_add(1, Relaxed);
    }

    /// Whether every session can be reached by its route.
    pub fn is_sound(&self) -> bool {
        !self.is_unavailable.load(Relaxed) && self.covered.load(Relaxed) == self.asked.load(Relaxed)
    }

    /// It runs apart from the route refresh, which on a full replica takes longer than the lease.
    pub async fn run(&self, lease_time: Duration, stop: &CancellationToken) {
        every(PAUSE.min(lease_time / 3), "route lease", stop, || async {
            let renewed = self.routes.renew().await;
            if matches!(renewed, Ok(false)) {
                self.ask_for_refresh();
            }
            self.is_unavailable.store(renewed.is_err(), Relaxed);
            renewed?;
            let leftovers: Vec<_> = {
                let mut all = self.leftovers.lock();
                let kept = all.len().saturating_sub(LEFTOVERS_PER_ROUND);
                all.split_off(kept)
            };
            join_all(leftovers.into_iter().map(|(user, route)| self.withdraw(user, route))).await;
            Ok(())
        })
        .await;
    }

    pub async fn withdraw(&self, user: UserKey, route: Route) {
        if self.routes.withdraw(user, &route).await.is_err() {
            self.withdraw_later(user, route);
        }
    }

    pub fn withdraw_later(&self, user: UserKey, route: Route) {
        let mut leftovers = self.leftovers.lock();
        if leftovers.len() < LEFTOVERS_MAX {
            leftovers.push((user, route));
        }
    }
}
