//! Reschedules jobs after the database's clock has been set back. They would otherwise wait for as long as the clock was
//! fast, and look new all that time.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::store::{PENDING, PUBLISHED, stored_destinations};
use crate::{
    config::Settings,
    model::{JobId, Result, Timestamp},
    platform::{Database, Txn, millis, sql},
};

/// No retry is scheduled further ahead than this.
pub const RETRY_DELAY_MAX: Duration = Duration::from_secs(600);
/// A step back of less than this delays nothing by much.
const STEP_MIN: Duration = Duration::from_secs(5);
const JOBS_PER_STEP: usize = 256;

pub struct ClockWatch {
    database: Database,
    /// How far ahead a job that is not waiting for a retry can be due: its lease, or the delay of a notice.
    usual_delay: Duration,
    /// The database's time at the last pass, and this machine's monotonic time just after.
    last: Mutex<Option<(Timestamp, Instant)>>,
}

impl ClockWatch {
    pub const PAUSE: Duration = Duration::from_secs(2);

    pub fn new(database: Database, settings: &Settings) -> Self {
        let usual_delay =
            settings.outbox.lease_seconds.get().max(settings.webhook_delivery.notify_seconds.get());
        Self { database, usual_delay, last: Mutex::default() }
    }

    pub async fn pass(&self) -> Result<()> {
        let expected = self.last.lock().map(|(time, at)| time.plus(at.elapsed()));
        let now = self.database.dialect().now();
        let time =
            self.database.tuple::<Timestamp>(sql!("SELECT {now}")).await?.unwrap_or_else(Timestamp::now);
        let read_at = Instant::now();
        // A step that happened while no replica ran shows only in a job that is due later than any retry can be.
        let went_back = expected.is_some_and(|expected| expected.since(time) > STEP_MIN);
        let allowed = if went_back { self.usual_delay } else { self.usual_delay.max(RETRY_DELAY_MAX) };
        self.reschedule_beyond(allowed + STEP_MIN).await?;
        *self.last.lock() = Some((time, read_at));
        Ok(())
    }

    /// A job that is running loses its lease by this, which is safe, since jobs may run twice.
    async fn reschedule_beyond(&self, allowed: Duration) -> Result<()> {
        let now = self.database.dialect().now();
        for destination in stored_destinations(&self.database).await? {
            let beyond = || {
                sql!(
                    "SELECT job_id FROM outbox WHERE destination = ? AND state IN ({PENDING}, {PUBLISHED}) \
                     AND due_at > {now} + ? LIMIT {JOBS_PER_STEP}",
                    destination,
                    millis(allowed)
                )
            };
            while let jobs @ [_, ..] = self.database.tuples::<JobId>(beyond()).await?.as_slice() {
                let reschedule = |txn: Txn| async move {
                    let update = sql!(
                        "UPDATE outbox SET due_at = {now}, \
                         created_at = CASE WHEN created_at > {now} THEN {now} ELSE created_at END \
                         WHERE state IN ({PENDING}, {PUBLISHED}) AND job_id IN (..)"
                    );
                    txn.execute(update.among(jobs.to_vec())).await
                };
                let jobs = self.database.transaction(reschedule).await?;
                tracing::warn!(%destination, jobs, "the database's clock has gone back; these jobs are due now");
            }
        }
        Ok(())
    }
}
