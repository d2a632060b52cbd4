//! Renews this replica's lease in the route store, and tracks whether its routes need to be published again.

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
/// Past this limit a stale route is not queued for withdrawal. It stays until its device reconnects or it expires.
const LEFTOVERS_MAX: usize = 100_000;
const LEFTOVERS_PER_ROUND: usize = 512;

pub struct RouteKeeper {
    routes: Arc<dyn Routes>,
    /// Whether the route store is shared between replicas, and so outlives this process.
    pub is_shared: bool,
    /// Whether the last renewal of the lease failed.
    pub(in crate::push) is_unavailable: AtomicBool,
    /// `asked` counts requests for a route refresh. `covered` is its value when the last completed refresh began.
    pub(in crate::push) asked: AtomicU64,
    pub(in crate::push) covered: AtomicU64,
    /// Stale routes that are waiting to be withdrawn, such as those of sessions that ended during an outage.
    stale_routes: Mutex<Vec<(UserKey, Route)>>,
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
            stale_routes: Mutex::default(),
        }
    }

    pub fn ask_for_refresh(&self) {
        self.asked.fetch_add(1, Relaxed);
    }

    /// Whether every session can be reached by its route.
    pub fn is_sound(&self) -> bool {
        !self.is_unavailable.load(Relaxed) && self.covered.load(Relaxed) == self.asked.load(Relaxed)
    }

    /// Renews the lease and withdraws stale routes. This is a separate task from the route refresh, because on a full
    /// replica a refresh takes longer than the lease lasts.
    pub async fn run(&self, lease_time: Duration, stop: &CancellationToken) {
        every(PAUSE.min(lease_time / 3), "route lease", stop, || async {
            let renewed = self.routes.renew().await;
            if matches!(renewed, Ok(false)) {
                self.ask_for_refresh();
            }
            self.is_unavailable.store(renewed.is_err(), Relaxed);
            renewed?;
            let stale_routes: Vec<_> = {
                let mut all = self.stale_routes.lock();
                let kept = all.len().saturating_sub(LEFTOVERS_PER_ROUND);
                all.split_off(kept)
            };
            join_all(stale_routes.into_iter().map(|(user, route)| self.withdraw(user, route))).await;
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
        let mut stale_routes = self.stale_routes.lock();
        if stale_routes.len() < LEFTOVERS_MAX {
            stale_routes.push((user, route));
        }
    }
}
