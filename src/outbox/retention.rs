//! Deletes `done` jobs once they are old. No other job is ever deleted.

use tokio_util::sync::CancellationToken;

use super::{
    Destination, Outbox,
    store::{DONE, millis},
};
use crate::{
    model::{JobId, Result},
    platform::{Txn, sql},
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
        for destination in Destination::ALL {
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
}
