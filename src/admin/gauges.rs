//! Reads the gauges in the background, so that a scrape waits for no dependency and adds no load. It also logs
//! each dependency that starts or stops failing its check, or fails it for a new cause.

use std::{collections::BTreeMap, ops::Add, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::probes::{ServiceProbes, SessionProbes};
use crate::{
    before_write::BeforeWrite,
    model::Error,
    outbox::{Backlog, Destination, JobReports},
    platform::free_space,
    telemetry::{Usage, metric},
};

/// After a slow read of the backlogs the pause grows, but only to this, so that the end of an outage is seen soon.
const STRETCHED_PAUSE_MAX: Duration = Duration::from_secs(10);

pub struct Gauges {
    pub services: ServiceProbes,
    pub sessions: SessionProbes,
    pub jobs: JobReports,
    pub hook: Option<Arc<BeforeWrite>>,
}

impl Gauges {
    /// Polls each source in its own loop, so that one that hangs does not make the others stale.
    pub async fn run(&self, pause: Duration, stop: &CancellationToken) {
        let own = async {
            loop {
                self.read_own();
                sleep(pause).await;
            }
        };
        let dependencies = async {
            self.services.tried().await;
            let mut failing = BTreeMap::new();
            loop {
                self.read_dependencies(&mut failing).await;
                sleep(pause).await;
            }
        };
        let backlogs = async {
            loop {
                let started = Instant::now();
                self.read_backlogs().await;
                sleep(pause.max(STRETCHED_PAUSE_MAX.min(9 * started.elapsed()))).await;
            }
        };
        stop.run_until_cancelled(async { tokio::join!(own, dependencies, backlogs) }).await;
    }

    fn read_own(&self) {
        metric::MEMORY.set(Usage::read().map(|usage| usage.resident_bytes as f64));
        self.jobs.lanes.read_gauges();
        metric::CHECK_BREAKER_OPEN.set(self.hook.as_ref().map(|hook| f64::from(hook.is_tripped())));
        self.sessions.mailboxes.read_gauges();
        metric::IS_DEGRADED.set(f64::from(self.sessions.health.is_degraded()));
    }

    /// `failing` has the cause that was last logged for each dependency that is down.
    async fn read_dependencies(&self, failing: &mut BTreeMap<&'static str, String>) {
        let checks = self.services.check_all().await;
        metric::DEPENDENCY_UP.set_all(checks.errors().map(|(name, error)| (name, error.is_none().into())));
        for (dependency, error) in checks.errors() {
            if let Some(cause) = error.map(Error::cause) {
                // The durations and sizes in a cause differ each time.
                let gist = cause.replace(|letter: char| letter.is_ascii_digit(), "");
                if failing.insert(dependency, gist.clone()) != Some(gist) {
                    tracing::warn!(dependency, cause, "a dependency cannot do its work");
                }
            } else if failing.remove(dependency).is_some() {
                tracing::info!(dependency, "a dependency works again");
            }
        }
        if let Some(folder) = &self.services.data_dir {
            metric::DISK_FREE.set(free_space(folder).await.ok().map(|bytes| bytes as f64));
        }

        let queues = checks.rabbitmq.and_then(Result::ok);
        let ready = queues.iter().flat_map(|queues| &queues.ready);
        metric::BROKER_READY.set_all(ready.map(|(destination, count)| (destination.kind(), *count as f64)));
        metric::DEAD_LETTER_DEPTH.set(queues.map(|queues| queues.dead_letters as f64));
    }

    async fn read_backlogs(&self) {
        let backlogs = self.jobs.backlogs().await.unwrap_or_default();
        let each = |combine: fn(f64, f64) -> f64, read: fn(&Backlog) -> f64| {
            Destination::by_kind(
                backlogs.iter().map(|(destination, backlog)| (*destination, read(backlog))),
                combine,
            )
        };
        metric::OUTBOX_PENDING.set_all(each(f64::add, |backlog| backlog.pending as f64));
        metric::OUTBOX_AGE.set_all(each(f64::max, |backlog| backlog.oldest_seconds));
        metric::OUTBOX_DEAD.set_all(each(f64::add, |backlog| backlog.dead as f64));
    }
}
