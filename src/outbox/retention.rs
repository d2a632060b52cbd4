//! Deletes `done` jobs once they are old, and gives up webhooks' jobs that have failed for a day. No other job is ever deleted.

use tokio_util::sync::CancellationToken;

use super::{
    Destination, Outbox,
    job::first_id_at,
    store::{self, DEAD, DONE, PENDING, millis},
};
use crate::{
    model::{JobId, Result, Timestamp},
    platform::{Txn, sql},
    telemetry::metric,
};

/// Small enough that a send never waits long behind one deletion.
const JOBS_PER_DELETE: i64 = 256;

impl Outbox {
    pub async fn run_retention(&self, stop: &CancellationToken) {
        self.run_singleton("outbox retention", stop, || self.delete_old(stop)).await;
    }

    pub(super) async fn delete_old(&self, stop: &CancellationToken) -> Result<()> {
        let now = self.database.dialect().now();
        let kept = millis(self.settings.retention.done_jobs_seconds.get());
        for destination in store::destinations(&self.database).await? {
            if !destination.is_own() {
                self.give_up_old(destination, stop).await?;
            }
            while !stop.is_cancelled() {
                let old = sql!(
                    "SELECT job_id FROM outbox WHERE destination = ? AND state = {DONE} AND due_at < {now} - ? \
                     LIMIT {JOBS_PER_DELETE}",
                    destination,
                    kept
                );
                let old = &self.database.tuples::<JobId>(old).await?;
                if old.is_empty() {
                    break;
                }
                let delete = |txn: Txn| async move {
                    txn.execute(
                        sql!("DELETE FROM outbox WHERE state = {DONE} AND job_id IN (..)").among(old.clone()),
                    )
                    .await
                };
                self.database.transaction(delete).await?;
            }
        }
        let forget_dead_replicas = |txn: Txn| async move {
            txn.execute(sql!("DELETE FROM replicas WHERE expires_at < {now} - ?", kept)).await.map(drop)
        };
        self.database.transaction(forget_dead_replicas).await
    }

    /// An endpoint that is away gets one try a second, so most of a large backlog grows old without a try of its own.
    async fn give_up_old(&self, destination: Destination, stop: &CancellationToken) -> Result<()> {
        let (strikes, error) = match self.lanes.get(&destination) {
            None => (0, "'its destination is no longer in the settings'"),
            Some(_) if destination == Destination::Feed => return Ok(()),
            Some(lane) if lane.breaker.lock().is_tripped() => {
                (0, "COALESCE(last_error, 'its endpoint takes nothing')")
            }
            Some(_) => (self.settings.outbox.tries.signed(), "last_error"),
        };
        let now = self.database.dialect().now();
        let since = Timestamp::now().millis() - millis(self.settings.webhook_delivery.give_up_seconds.get());
        let hopeless = &format!(
            "state = {PENDING} AND created_at < ? AND strikes >= ? AND (lease_owner IS NULL OR due_at < {now})"
        );
        while !stop.is_cancelled() {
            // The index has the ids, so a backlog of young jobs goes unread.
            let old = sql!(
                "SELECT job_id FROM outbox WHERE destination = ? AND job_id < ? AND {hopeless} LIMIT {JOBS_PER_DELETE}",
                destination,
                first_id_at(since),
                since,
                strikes
            );
            let old = &self.database.tuples::<JobId>(old).await?;
            if old.is_empty() {
                break;
            }
            let bury = |txn: Txn| async move {
                let index = txn.dialect().by_primary_key();
                let update = sql!(
                    "UPDATE outbox {index} SET state = {DEAD}, lease_owner = NULL, due_at = {now}, last_error = {error} \
                     WHERE {hopeless} AND job_id IN (..)",
                    since,
                    strikes
                );
                txn.execute(update.among(old.clone())).await
            };
            let jobs = self.database.transaction(bury).await?;
            metric::DEATHS.add_to([destination.kind()], jobs);
            tracing::error!(%destination, jobs, "jobs are dead; see /admin/v1/outbox?state=dead");
        }
        Ok(())
    }
}
