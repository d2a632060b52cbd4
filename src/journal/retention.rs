//! Shortens timelines from their old end. Conversations' logs are kept whole.

use tokio_util::sync::CancellationToken;

use super::{Journal, entries, kept_range};
use crate::{
    model::{Result, Timestamp, UserKey, UserSeq},
    platform::{Txn, sql},
};

const USERS_PER_SCAN: i64 = 500;
/// Small enough that a send never waits long behind one deletion.
const ENTRIES_PER_DELETE: i64 = 1000;

impl Journal {
    pub async fn run_retention(&self, stop: &CancellationToken) {
        self.outbox.run_singleton("timeline retention", stop, || self.shorten_all(stop)).await;
    }

    /// Walks the users' heads: an index on time would tax every send.
    async fn shorten_all(&self, stop: &CancellationToken) -> Result<()> {
        let kept = self.settings.retention.timeline_seconds.get();
        let cutoff = Timestamp::from_millis(Timestamp::now().millis() - kept.as_millis() as i64);
        // With some slack, an active user costs a commit a day and not one for each pass.
        let overdue = Timestamp::from_millis(cutoff.millis() - kept.as_millis() as i64 / 30);
        let mut after = UserKey::SYSTEM;
        while !stop.is_cancelled() {
            let scan = sql!(
                "SELECT user_key, expired, head, kept_since FROM timeline_heads WHERE user_key > ? \
                 ORDER BY user_key LIMIT {USERS_PER_SCAN}",
                after
            );
            let users: Vec<(UserKey, UserSeq, UserSeq, Timestamp)> = self.database.tuples(scan).await?;
            let Some(&(last, ..)) = users.last() else { break };
            for (user, mut expired, head, mut kept_since) in users {
                while kept_since < overdue && expired < head && !stop.is_cancelled() {
                    let through = head.min(expired.plus(ENTRIES_PER_DELETE));
                    (expired, kept_since) = self.shorten(user, expired, through, cutoff).await?;
                }
            }
            after = last;
        }
        Ok(())
    }

    pub(super) async fn expire_all(&self, user: UserKey) -> Result<()> {
        let (mut expired, head) = kept_range(&self.database, user).await?.into_inner();
        while expired < head {
            let through = head.min(expired.plus(ENTRIES_PER_DELETE));
            (expired, _) = self.shorten(user, expired, through, Timestamp::from_millis(i64::MAX)).await?;
        }
        Ok(())
    }

    /// Takes only a prefix, even where replicas' clocks disagreed. Returns the new `expired` and `kept_since`.
    async fn shorten(
        &self,
        user: UserKey,
        after: UserSeq,
        through: UserSeq,
        cutoff: Timestamp,
    ) -> Result<(UserSeq, Timestamp)> {
        let slots = entries::slots(user, after, through);
        let entries = entries::read(&self.database, &slots).await?;
        let times = entries::times(&self.database, &slots, &entries).await?;
        // An entry that is damaged has no time, and counts as old.
        let old = times.iter().take_while(|at| **at < Some(cutoff)).count();
        let expired = after.plus(old as i64);
        let kept_since = times[..times.len().min(old + 1)]
            .iter()
            .flatten()
            .max()
            .copied()
            .unwrap_or(Timestamp::from_millis(0));
        let delete = |txn: Txn| async move {
            for (table, number) in [("timeline_blocks", "through_seq"), ("private_events", "user_seq")] {
                txn.execute(sql!("DELETE FROM {table} WHERE user_key = ? AND {number} <= ?", user, expired))
                    .await?;
            }
            // Last, since a send to this user waits for the row.
            let note = sql!(
                "UPDATE timeline_heads SET expired = ?, kept_since = ? WHERE user_key = ? AND expired <= ?",
                expired,
                kept_since,
                user,
                expired
            );
            txn.execute(note).await
        };
        self.database.transaction(delete).await.map(|_| (expired, kept_since))
    }
}
