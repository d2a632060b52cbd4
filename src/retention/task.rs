//! Runs retention's steps in turn, on the replica that holds the lease.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{announcer::Announcer, deleter::Deleter};
use crate::{
    cluster::{ResumableTask, Schedule, TaskLease},
    files::FileCollector,
    model::{Result, Timestamp},
    platform::{Database, StateKey, Txn, paced, sql},
    telemetry::metric,
};

/// How long one step is repeated before the others get their turn.
const TURN: Duration = Duration::from_secs(2);
/// The least time between two clean-ups, since truncating SQLite's log holds up writes.
const CLEAN_UP_PAUSE: Duration = Duration::from_secs(10);

pub struct Retention {
    pub database: Database,
    pub announcer: Arc<Announcer>,
    pub deleter: Deleter,
    pub files: Arc<FileCollector>,
    pub cleaned_up_at: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    Announce,
    DeleteEnded,
    DeleteRanges,
    CleanUp,
}

impl Retention {
    pub const SCHEDULE: Schedule = Schedule {
        poll: Duration::from_millis(500),
        lease_time: Duration::from_secs(10),
        longest_retry: Duration::from_secs(30),
    };

    /// Deletes some of the released files. Once none is left, it removes the old versions of deleted rows, which have
    /// the files' names too, and returns false.
    async fn clean_up(&self) -> Result<bool> {
        let collected = self.files.collect_some(None).await;
        if matches!(collected, Ok(true)) {
            return Ok(true);
        }
        *self.cleaned_up_at.lock() = Some(Instant::now());
        // An outage of the file store must not keep the text in the log.
        self.database.drop_old_versions().await?;
        collected?;
        let finish = |txn: Txn| async move {
            StateKey::DeletedContent.remove(&txn);
            Ok(false)
        };
        self.database.transaction(finish).await
    }
}

#[async_trait]
impl ResumableTask for Retention {
    const NAME: &str = "retention";
    type Work = Step;

    async fn pending(&self) -> Result<Vec<Step>> {
        let now = self.database.dialect().now();
        let oldest = sql!(
            "SELECT {now}, (SELECT MIN(expires_at) FROM expiries WHERE announced = 0), \
             (SELECT MIN(expires_at) FROM expiries WHERE announced = 1), \
             (SELECT MIN(created_at) FROM deletions WHERE is_purge = 0), \
             (SELECT MIN(created_at) FROM deletions WHERE is_purge = 1), \
             (SELECT COUNT(*) FROM server_state WHERE name = ?)",
            StateKey::DeletedContent.name()
        );
        type Since = Option<Timestamp>;
        type Row = (Timestamp, Since, Since, Since, Since, i64);
        let Some((now, next, ended, aged, purged, deleted)) = self.database.tuple::<Row>(oldest).await?
        else {
            return Ok(Vec::new());
        };
        let due = next.filter(|at| *at <= now);
        let waiting_since = [due, ended, aged, purged].into_iter().flatten().min();
        metric::DELETION_AGE.set(waiting_since.map_or(0.0, |since| now.since(since).as_secs_f64()));
        let may_clean_up = self.cleaned_up_at.lock().is_none_or(|at| at.elapsed() >= CLEAN_UP_PAUSE);
        let steps = [
            (Step::Announce, due.is_some()),
            (Step::DeleteEnded, due.or(ended).is_some()),
            (Step::DeleteRanges, aged.or(purged).is_some()),
            (Step::CleanUp, deleted > 0 && may_clean_up),
        ];
        Ok(steps.into_iter().filter_map(|(step, is_pending)| is_pending.then_some(step)).collect())
    }

    /// A turn is much shorter than the lease, which the next turn renews.
    async fn resume(&self, step: &Step, _: &TaskLease<'_>) -> Result<()> {
        let deadline = Instant::now() + TURN;
        let once = || async {
            match step {
                Step::Announce => self.announcer.announce_ended().await,
                Step::DeleteEnded => self.deleter.delete_ended().await,
                Step::DeleteRanges => self.deleter.delete_ranges().await,
                Step::CleanUp => self.clean_up().await,
            }
        };
        while paced(once()).await? && Instant::now() < deadline {}
        Ok(())
    }
}
