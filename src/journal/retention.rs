//! Shortens timelines from their old end. Conversations' logs are kept whole.

use tokio_util::sync::CancellationToken;

use super::Journal;
use crate::{
    model::{Result, Timestamp, UserKey, UserSeq},
    platform::{Txn, sql},
};

const USERS_PER_SCAN: i64 = 500;
/// Small enough that a send never waits long behind one deletion.
const ROWS_PER_DELETE: i64 = 1000;

impl Journal {
    pub async fn run_retention(&self, stop: &CancellationToken) {
        self.outbox.run_singleton("timeline retention", stop, || self.shorten_all(stop)).await;
    }

    /// Walks the users, looking only at each one's oldest row: an index on time would tax every send.
    async fn shorten_all(&self, stop: &CancellationToken) -> Result<()> {
        let kept = self.settings.retention.timeline_seconds.get();
        let cutoff = Timestamp::from_millis(Timestamp::now().millis() - kept.as_millis() as i64);
        // With some slack, an active user costs a commit a day and not one for each pass.
        let overdue = Timestamp::from_millis(cutoff.millis() - kept.as_millis() as i64 / 30);
        let mut after = UserKey::SYSTEM;
        while !stop.is_cancelled() {
            let scan = sql!(
                "SELECT h.user_key, (SELECT t.created_at FROM timeline t WHERE t.user_key = h.user_key \
                                     ORDER BY t.user_key, t.user_seq LIMIT 1) \
                 FROM timeline_heads h WHERE h.user_key > ? ORDER BY h.user_key LIMIT {USERS_PER_SCAN}",
                after
            );
            let users: Vec<(UserKey, Option<Timestamp>)> = self.database.tuples(scan).await?;
            let Some(&(last, _)) = users.last() else { break };
            for (user, _) in
                users.into_iter().filter(|(_, oldest)| oldest.is_some_and(|oldest| oldest < overdue))
            {
                while !stop.is_cancelled() && self.shorten(user, cutoff).await? {}
            }
            after = last;
        }
        Ok(())
    }

    /// Deletes only a prefix, even where replicas' clocks disagreed. True if there may be more to delete.
    async fn shorten(&self, user: UserKey, cutoff: Timestamp) -> Result<bool> {
        let oldest = sql!(
            "SELECT user_seq, created_at FROM timeline WHERE user_key = ? ORDER BY user_seq LIMIT {ROWS_PER_DELETE}",
            user
        );
        let mut rows: Vec<(UserSeq, Timestamp)> = self.database.tuples(oldest).await?;
        rows.truncate(rows.iter().take_while(|(_, at)| *at < cutoff).count());
        let Some(&(through, _)) = rows.last() else { return Ok(false) };
        let delete = |txn: Txn| async move {
            for table in ["timeline", "private_events"] {
                txn.execute(sql!("DELETE FROM {table} WHERE user_key = ? AND user_seq <= ?", user, through))
                    .await?;
            }
            // Last, since a send to this user waits for the row.
            let note = sql!(
                "UPDATE timeline_heads SET expired = ? WHERE user_key = ? AND expired < ?",
                through,
                user,
                through
            );
            txn.execute(note).await.map(drop)
        };
        self.database.transaction(delete).await?;
        Ok(rows.len() as i64 == ROWS_PER_DELETE)
    }
}
