//! The safety net. It compares this replica's sessions, long polls and channels with SQL, so that an event or a kick
//! whose job or hand-over went astray is late, not lost.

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

/// Rows in one query. Between queries the sweep rests for as long as its budget requires.
const BATCH: usize = 256;
/// The pause while the sweep is the only way that events arrive.
const DEGRADED_PAUSE: Duration = Duration::from_secs(1);
/// And the budget then, in multiples of the usual one.
const DEGRADED_BUDGET: usize = 10;
/// An event that SQL has and a session has not is nearly always on its way, and cheaper that way than by a read.
const GRACE: Duration = Duration::from_millis(500);
/// How soon a change between the two paces takes effect.
const TICK: Duration = Duration::from_millis(100);

/// Tells whether events may be failing to reach this replica's sessions by their jobs.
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
            // From the start of the last pass, so that a long one is not followed by a full pause.
            while began.lock().elapsed() < pause() && !stop.is_cancelled() {
                sleep(TICK.min(usual)).await;
            }
            *began.lock() = Instant::now();
            self.pass(stop, |_| async { Ok(()) }).await
        })
        .await;
    }

    /// One pass, within the budget. `prepare` sees each batch of sessions before it is compared.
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
            // Taken before the reads, so that SQL is never older than a session that it is compared with.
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
