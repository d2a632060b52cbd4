//! The sweep periodically compares this replica's sessions, long polls and channels with SQL. If a job or a relay
//! message is lost, the sweep still delivers its events, or ends the replaced connection.
//!
//! Unless the replica is degraded, the sweep waits half a second before it tells a session to read what it found. Under
//! load nearly all of those events are already on their way, and the wait saves reading them.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{
    channel_feeds::ChannelFeeds,
    devices::connection_numbers,
    fanout::RouteKeeper,
    long_poll::Polls,
    mailbox::{Mailbox, Mailboxes},
};
use crate::{
    cluster::Registry,
    config::Settings,
    journal::{last_seqs, last_user_seqs},
    model::{Result, UserSeq},
    outbox::Lane,
    platform::{Database, every},
    telemetry::metric,
};

/// The number of rows in one query. Between queries the sweep sleeps for as long as its budget requires.
const BATCH: usize = 256;
/// The interval between passes while the replica is degraded, when the sweep may be the only way that events arrive.
const DEGRADED_PAUSE: Duration = Duration::from_secs(1);
/// The budget of rows is multiplied by this while the replica is degraded.
const DEGRADED_BUDGET: usize = 10;
/// How long the sweep waits for a missing event to arrive through its job, which is cheaper than reading it.
const GRACE: Duration = Duration::from_millis(500);
/// How often the sweep checks whether to switch between the normal and the degraded interval.
const TICK: Duration = Duration::from_millis(100);

/// Reports whether this replica is degraded, which means that jobs may be failing to reach its sessions.
pub struct DeliveryHealth {
    pub route_keeper: Arc<RouteKeeper>,
    pub push_lane: Arc<Lane>,
    pub registry: Arc<Registry>,
}

impl DeliveryHealth {
    pub fn is_degraded(&self) -> bool {
        !self.route_keeper.is_sound() || self.push_lane.is_stalled() || self.registry.lacks_redis()
    }
}

pub struct Sweep {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub mailboxes: Arc<Mailboxes>,
    pub feeds: Arc<ChannelFeeds>,
    pub polls: Arc<Polls>,
    pub health: Arc<DeliveryHealth>,
}

impl Sweep {
    pub async fn run(&self, stop: &CancellationToken) {
        let usual = self.settings.push.sweep_seconds.get();
        let began = Mutex::new(Instant::now());
        every(TICK.min(usual), "sweep", stop, || async {
            let pause = || if self.health.is_degraded() { DEGRADED_PAUSE.min(usual) } else { usual };
            // The interval runs from the start of the last pass, so that a long pass is not followed by a full pause.
            while began.lock().elapsed() < pause() && !stop.is_cancelled() {
                sleep(TICK.min(usual)).await;
            }
            *began.lock() = Instant::now();
            self.pass(stop, |_| async { Ok(()) }).await
        })
        .await;
    }

    /// Runs one pass, within the budget. `prepare` is called on each batch of sessions before it is compared.
    pub(super) async fn pass<F>(
        &self,
        stop: &CancellationToken,
        prepare: impl Fn(Vec<Arc<Mailbox>>) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        self.sweep_sessions(stop, prepare).await?;
        for channels in self.feeds.channels().chunks(BATCH) {
            let batch = async {
                last_seqs(&self.database, channels.to_vec()).await.map(|ends| self.feeds.announce(ends))
            };
            self.within_budget(channels.len(), stop, batch).await?;
        }
        for users in self.polls.users().chunks(BATCH) {
            let batch = async {
                last_user_seqs(&self.database, users.to_vec()).await.map(|heads| self.polls.wake(heads))
            };
            self.within_budget(users.len(), stop, batch).await?;
        }
        Ok(())
    }

    async fn sweep_sessions<F>(
        &self,
        stop: &CancellationToken,
        prepare: impl Fn(Vec<Arc<Mailbox>>) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let mut behind = VecDeque::new();
        let mut outcome = Ok(());
        for devices in self.mailboxes.devices().chunks(BATCH) {
            // Collect the sessions before reading SQL, so that the rows are never older than the sessions.
            let mailboxes: Vec<_> = devices.iter().filter_map(|device| self.mailboxes.get(*device)).collect();
            let batch = async {
                prepare(mailboxes.clone()).await?;
                let found = self.compare(&mailboxes).await?;
                if self.health.is_degraded() {
                    self.tell_heads(found);
                } else if !found.is_empty() {
                    behind.push_back((Instant::now() + GRACE, found));
                }
                Ok(())
            };
            outcome = self.within_budget(2 * devices.len(), stop, batch).await;
            if outcome.is_err() {
                break;
            }
            while let Some((_, found)) = behind.pop_front_if(|(due, _)| *due <= Instant::now()) {
                self.tell_heads(found);
            }
        }
        for (due, found) in behind {
            stop.run_until_cancelled(sleep_until(due)).await;
            self.tell_heads(found);
        }
        outcome
    }

    async fn within_budget(
        &self,
        rows: usize,
        stop: &CancellationToken,
        batch: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        if stop.is_cancelled() {
            return Ok(());
        }
        let started = Instant::now();
        batch.await?;
        let budget = self.settings.push.sweep_rows_per_second.get()
            * if self.health.is_degraded() { DEGRADED_BUDGET } else { 1 };
        let share = Duration::from_secs_f64(rows as f64 / budget as f64);
        stop.run_until_cancelled(sleep(share.saturating_sub(started.elapsed()))).await;
        Ok(())
    }

    /// Ends the sessions that have been replaced, and returns those that are behind their timelines' heads.
    async fn compare(&self, mailboxes: &[Arc<Mailbox>]) -> Result<Vec<(Arc<Mailbox>, UserSeq)>> {
        let users: BTreeSet<_> = mailboxes.iter().map(|mailbox| mailbox.user).collect();
        let known: Vec<_> = mailboxes.iter().map(|mailbox| mailbox.marks().head).collect();
        let heads = last_user_seqs(&self.database, Vec::from_iter(users)).await?;
        let devices = mailboxes.iter().map(|mailbox| mailbox.route.device).collect();
        let connections = connection_numbers(&self.database, devices).await?;
        let mut behind = Vec::new();
        for (mailbox, known) in mailboxes.iter().zip(known) {
            if connections.get(&mailbox.route.device) != Some(&mailbox.route.connection) {
                mailbox.replace();
            } else if let Some(&head) = heads.get(&mailbox.user) {
                metric::REGRESSIONS.add(head < known);
                behind.extend((head > known).then(|| (mailbox.clone(), head)));
            }
        }
        Ok(behind)
    }

    fn tell_heads(&self, heads: Vec<(Arc<Mailbox>, UserSeq)>) {
        let mut found = 0;
        for (mailbox, head) in heads {
            found += (head.0 - mailbox.marks().head.0).max(0);
            mailbox.deliver(head);
        }
        if self.health.is_degraded() {
            metric::DEGRADED.add(found);
        }
    }
}
