//! Keeps this replica's routes in a store that can go away, or come back empty.
//!
//! After any gap the replica *rejoins*. For each session it does what a hello does, at the sweep's pace: sets
//! the ledger's mark, publishes the route, and only then looks at the timeline. So a job that finished while
//! the route was missing loses nothing.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    Push,
    mailbox::Mailbox,
    routes::{ROUTE_LIFETIME, Route},
};
use crate::{
    model::{Result, UserKey},
    platform::every,
    telemetry::metric,
};

const PAUSE: Duration = Duration::from_millis(250);
/// A route that does not fit stays until its device returns, or it expires.
const LEFTOVERS_MAX: usize = 100_000;
const LEFTOVERS_PER_ROUND: usize = 512;

#[derive(Default)]
pub(super) struct Upkeep {
    /// The last renewal failed.
    away: AtomicBool,
    /// Rejoins asked for, and how many of those requests a finished one has covered.
    asked: AtomicU64,
    covered: AtomicU64,
    /// Routes of sessions that ended while the store was away.
    leftovers: Mutex<Vec<(UserKey, Route)>>,
}

impl Upkeep {
    pub fn ask_for_rejoin(&self) {
        self.asked.fetch_add(1, Relaxed);
    }

    /// Whether every session can be reached by its route.
    pub fn is_sound(&self) -> bool {
        !self.away.load(Relaxed) && self.covered.load(Relaxed) == self.asked.load(Relaxed)
    }
}

impl Push {
    /// Apart from the rejoin, which on a full replica takes longer than the lease.
    pub async fn run_route_lease(&self, stop: &CancellationToken) {
        every(PAUSE.min(self.settings.outbox.lease_seconds.get() / 3), "route lease", stop, || async {
            let renewed = self.routes.renew().await;
            if matches!(renewed, Ok(false)) {
                self.upkeep.ask_for_rejoin();
            }
            self.upkeep.away.store(renewed.is_err(), Relaxed);
            renewed?;
            let leftovers: Vec<_> = {
                let mut all = self.upkeep.leftovers.lock();
                let kept = all.len().saturating_sub(LEFTOVERS_PER_ROUND);
                all.split_off(kept)
            };
            join_all(leftovers.into_iter().map(|(user, route)| self.withdraw(user, route))).await;
            Ok(())
        })
        .await;
    }

    pub async fn run_rejoins(&self, stop: &CancellationToken) {
        let published_at = Mutex::new(Instant::now());
        every(PAUSE, "rejoin", stop, || async {
            let asked = self.upkeep.asked.load(Relaxed);
            let due = asked != self.upkeep.covered.load(Relaxed)
                || published_at.lock().elapsed() > ROUTE_LIFETIME / 4;
            if due && !self.upkeep.away.load(Relaxed) {
                self.sweep(stop, |mailboxes| self.publish_again(mailboxes)).await?;
                self.upkeep.covered.store(asked, Relaxed);
                *published_at.lock() = Instant::now();
                metric::REJOINS.add(1);
            }
            Ok(())
        })
        .await;
    }

    pub(super) async fn withdraw(&self, user: UserKey, route: Route) {
        if self.routes.withdraw(user, &route).await.is_err() {
            self.withdraw_later(user, route);
        }
    }

    pub(super) fn withdraw_later(&self, user: UserKey, route: Route) {
        let mut leftovers = self.upkeep.leftovers.lock();
        if leftovers.len() < LEFTOVERS_MAX {
            leftovers.push((user, route));
        }
    }

    async fn publish_again(&self, mailboxes: Vec<Arc<Mailbox>>) -> Result<()> {
        // The marks first, or the jobs that have waited would record what has since been acknowledged.
        let marks: Vec<_> =
            mailboxes.iter().map(|mailbox| (mailbox.route.device, mailbox.marks().stored)).collect();
        self.ledger.clear(&marks).await?;
        let announcements: Vec<_> = mailboxes.iter().map(|mailbox| self.announce(mailbox)).collect();
        let announced = try_join_all(announcements).await;
        // A session that ended meanwhile may have withdrawn its route just before it was published.
        for ended in mailboxes.iter().filter(|mailbox| !self.mailboxes.holds(mailbox)) {
            self.withdraw_later(ended.user, ended.route.clone());
        }
        announced.map(drop)
    }
}
