//! Publishes this replica's routes again before they expire, and after any gap in the link to the route store, which
//! may have come back empty.
//!
//! For each session it repeats the steps of a hello, at the sweep's pace: it sets the ledger's mark, publishes the
//! route, and only then reads the timeline's head. So the events of a job that finished while the route was missing are
//! still delivered.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    fanout::{RouteKeeper, RoutePublisher},
    ledger::Ledger,
    mailbox::{Mailbox, Mailboxes},
    routes::ROUTE_LIFETIME,
    sweep::Sweep,
};
use crate::{model::Result, platform::every, telemetry::metric};

const PAUSE: Duration = Duration::from_millis(250);

pub struct RouteRefresh {
    pub keeper: Arc<RouteKeeper>,
    pub publisher: Arc<RoutePublisher>,
    pub ledger: Arc<dyn Ledger>,
    pub mailboxes: Arc<Mailboxes>,
    pub sweep: Arc<Sweep>,
}

impl RouteRefresh {
    pub async fn run(&self, stop: &CancellationToken) {
        let published_at = Mutex::new(Instant::now());
        every(PAUSE, "route refresh", stop, || async {
            let asked = self.keeper.asked.load(Relaxed);
            let due = asked != self.keeper.covered.load(Relaxed)
                || published_at.lock().elapsed() > ROUTE_LIFETIME / 4;
            if due && !self.keeper.is_unavailable.load(Relaxed) {
                self.sweep.pass(stop, |mailboxes| self.publish_again(mailboxes)).await?;
                self.keeper.covered.store(asked, Relaxed);
                *published_at.lock() = Instant::now();
                metric::REJOINS.add(1);
            }
            Ok(())
        })
        .await;
    }

    async fn publish_again(&self, mailboxes: Vec<Arc<Mailbox>>) -> Result<()> {
        // Set the ledgers' marks first, or delayed jobs would record events that have since been acknowledged.
        let marks: Vec<_> =
            mailboxes.iter().map(|mailbox| (mailbox.route.device, mailbox.marks().stored)).collect();
        self.ledger.clear(&marks).await?;
        let announcements: Vec<_> = mailboxes.iter().map(|mailbox| self.publisher.publish(mailbox)).collect();
        let announced = try_join_all(announcements).await;
        // A session that ended meanwhile may have withdrawn its route just before this call published it again.
        for ended in mailboxes.iter().filter(|mailbox| !self.mailboxes.holds(mailbox)) {
            self.keeper.withdraw_later(ended.user, ended.route.clone());
        }
        announced.map(drop)
    }
}
