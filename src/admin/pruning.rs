//! Prunes delivery records that are older than the timelines' retention: the recipient lists that are packed on events'
//! rows, and devices' skipped ranges. It also deletes silences, bans, invites and closed reports that have had their time.
//!
//! Delivery receipts survive this, because the last pruned event that each member had acknowledged is saved on the
//! member's row.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::FeatureGate,
    journal::{OverdueEvents, overdue_conversations, overdue_events, prune_recipients},
    membership::{prune_invites, prune_silences, raise_delivered_seqs},
    messages::prune_slow_sends,
    model::{ConversationKey, Result, Timestamp},
    moderation::{prune_bans, prune_reports},
    platform::{Database, Txn, fault_point},
    push::{Acknowledgements, prune_skips},
};

/// A pass visits every conversation, so only this many run in one retention period. By default that is one a day.
const PASSES_PER_RETENTION: u32 = 30;
/// Pruning waits for this level, because older replicas would show no receipts for a pruned message.
const FEATURE_LEVEL: i64 = 3;
/// The pause between transactions, so that a large backlog does not starve sends of database time.
const PAUSE: Duration = Duration::from_millis(5);

pub struct Pruner {
    pub database: Database,
    pub features: Arc<FeatureGate>,
    /// How long timelines are kept.
    pub kept: Duration,
    pub reports_kept: Duration,
    pub due_at: Mutex<Instant>,
}

impl Pruner {
    pub async fn prune_if_due(&self) -> Result<()> {
        if self.features.level() >= FEATURE_LEVEL && *self.due_at.lock() <= Instant::now() {
            self.prune(Timestamp::now().minus(self.kept)).await?;
            *self.due_at.lock() = Instant::now() + self.kept.min(self.reports_kept) / PASSES_PER_RETENTION;
        }
        Ok(())
    }

    async fn prune(&self, cutoff: Timestamp) -> Result<()> {
        let mut after = ConversationKey(0);
        while let Some((conversations, last)) = overdue_conversations(&self.database, after, cutoff).await? {
            for (conversation, mut pruned) in conversations {
                while let Some(overdue) =
                    overdue_events(&self.database, (conversation, pruned), cutoff).await?
                {
                    self.prune_events(&overdue).await?;
                    fault_point!("pruning.after_step");
                    pruned = overdue.through;
                    sleep(PAUSE).await;
                }
            }
            after = last;
        }
        // Skipped ranges are pruned after the events, because they are needed to tell which events were delivered.
        prune_skips(&self.database).await?;
        prune_silences(&self.database).await?;
        prune_slow_sends(&self.database).await?;
        prune_bans(&self.database).await?;
        prune_invites(&self.database).await?;
        prune_reports(&self.database, self.reports_kept).await
    }

    async fn prune_events(&self, overdue: &OverdueEvents) -> Result<()> {
        let acks = Acknowledgements::read(
            &self.database,
            overdue.entries.iter().map(|(_, user, _)| *user).collect(),
        )
        .await?;
        let delivered = overdue.entries.iter().filter(|(_, user, user_seq)| acks.cover(*user, *user_seq));
        let last_delivered = &BTreeMap::from_iter(delivered.map(|&(seq, user, _)| (user, seq)));
        let prune = |txn: Txn| async move {
            raise_delivered_seqs(&txn, overdue.conversation, last_delivered);
            prune_recipients(&txn, overdue);
            Ok(())
        };
        self.database.transaction(prune).await
    }
}
