//! Drops the records of delivery that are older than timelines: events' recipients, and devices' skips.
//!
//! Receipts outlive them, because each member keeps the last pruned event that they had acknowledged.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Admin;
use crate::{
    journal::{Overdue, prune_recipients},
    membership::note_delivered,
    model::{ConversationKey, Result, Timestamp},
    platform::{Txn, fault_point},
};

/// A pass looks at every conversation, so there are this many in the time that timelines are kept: one a day.
const PASSES_PER_RETENTION: u32 = 30;
/// Replicas below it would show no receipts for a pruned message.
const FEATURE_LEVEL: i64 = 3;
/// Between two transactions, so that a large backlog leaves the database to sends.
const PAUSE: Duration = Duration::from_millis(5);

impl Admin {
    pub async fn run_pruning(&self, stop: &CancellationToken) {
        let (kept, due) = (self.settings.retention.timeline_seconds.get(), Mutex::new(Instant::now()));
        let passes = self.outbox.run_singleton("pruning", stop, || async {
            if self.outbox.features().level() >= FEATURE_LEVEL && *due.lock() <= Instant::now() {
                self.prune(Timestamp::from_millis(Timestamp::now().millis() - kept.as_millis() as i64))
                    .await?;
                *due.lock() = Instant::now() + kept / PASSES_PER_RETENTION;
            }
            Ok(())
        });
        stop.run_until_cancelled(passes).await;
    }

    async fn prune(&self, cutoff: Timestamp) -> Result<()> {
        let mut after = ConversationKey(0);
        while let Some((conversations, last)) = self.journal.overdue_conversations(after, cutoff).await? {
            for (conversation, mut pruned) in conversations {
                while let Some(overdue) = self.journal.overdue((conversation, pruned), cutoff).await? {
                    self.prune_events(&overdue).await?;
                    fault_point!("pruning.after_step");
                    pruned = overdue.through;
                    sleep(PAUSE).await;
                }
            }
            after = last;
        }
        // After the events, whose deliveries are judged by the skips.
        self.push.prune_skips().await?;
        self.membership.prune_silences().await
    }

    async fn prune_events(&self, overdue: &Overdue) -> Result<()> {
        let acks =
            self.push.acknowledgements(overdue.entries.iter().map(|(_, user, _)| *user).collect()).await?;
        let delivered = overdue.entries.iter().filter(|(_, user, user_seq)| acks.cover(*user, *user_seq));
        let last_delivered = &BTreeMap::from_iter(delivered.map(|&(seq, user, _)| (user, seq)));
        let prune = |txn: Txn| async move {
            note_delivered(&txn, overdue.conversation, last_delivered);
            prune_recipients(&txn, overdue);
            Ok(())
        };
        self.database.transaction(prune).await
    }
}
