//! Applies `retention.message_seconds`.
//!
//! The setting is copied to `server_state`, where the expiry rule reads it. So all replicas follow one value, which is
//! that of the replica that started last.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use sea_orm::FromQueryResult;

use super::announcer::{AUDIENCE, AnnouncementBatch, Announcer, Audience, Expired};
use crate::{
    cluster::{FeatureGate, TENANTS_AND_RETENTION},
    journal::{AGES_FROM, last_event_before},
    model::{ConversationKey, Result, Seq, Timestamp},
    platform::{Database, StateKey, Txn, millis, paced, sql},
};

const CONVERSATIONS_PER_SCAN: i64 = 1024;

pub struct Ageing {
    pub database: Database,
    pub features: Arc<FeatureGate>,
    pub announcer: Arc<Announcer>,
    /// This replica's setting.
    pub lifetime: Option<Duration>,
    pub is_published: AtomicBool,
}

/// A conversation, and the first event that is past its `expired_seq`.
#[derive(FromQueryResult)]
struct Oldest {
    #[sea_orm(nested)]
    audience: Audience,
    expired_seq: Seq,
    created_at: Option<Timestamp>,
}

impl Ageing {
    /// Stores this replica's setting, once. A limit waits until no older replica is running, since that one would go
    /// on showing the messages.
    pub async fn publish(&self) -> Result<()> {
        let is_early = self.lifetime.is_some() && self.features.level() < TENANTS_AND_RETENTION;
        if is_early || self.is_published.load(Ordering::Relaxed) {
            return Ok(());
        }
        let wanted = self.lifetime.map(millis);
        if StateKey::MessageLifetime.get(&self.database).await? != wanted {
            let store = |txn: Txn| async move {
                match wanted {
                    Some(millis) => StateKey::MessageLifetime.set(&txn, millis),
                    None => StateKey::MessageLifetime.remove(&txn),
                }
                Ok(())
            };
            self.database.transaction(store).await?;
            let seconds = self.lifetime.unwrap_or_default().as_secs();
            tracing::warn!(seconds, "`retention.message_seconds` has changed for all replicas");
        }
        self.is_published.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Announces what has grown too old. It visits every conversation, because an index on time would slow every send.
    pub async fn expire_old(&self) -> Result<()> {
        let mut after = ConversationKey(0);
        // The lifetime is read again for each scan, so that raising it stops a pass that is under way.
        while let Some(lifetime) = StateKey::MessageLifetime.get(&self.database).await? {
            let cutoff = self.database.clock().await?.minus(Duration::from_millis(lifetime));
            let scan = sql!(
                "SELECT {AUDIENCE}, c.expired_seq, {AGES_FROM} AS created_at FROM conversations c \
                 LEFT JOIN events e ON e.conversation_key = c.conversation_key AND e.seq = c.expired_seq + 1 \
                 WHERE c.conversation_key > ? ORDER BY c.conversation_key LIMIT {CONVERSATIONS_PER_SCAN}",
                after
            );
            let mut conversations: Vec<Oldest> = paced(self.database.rows(scan)).await?;
            let Some(last) = conversations.last() else { break };
            after = last.audience.conversation_key;
            conversations.retain(|oldest| oldest.created_at.is_some_and(|at| at <= cutoff));
            self.expire_before(&conversations, cutoff).await?;
        }
        Ok(())
    }

    async fn expire_before(&self, conversations: &[Oldest], cutoff: Timestamp) -> Result<()> {
        let mut conversations = conversations.iter().peekable();
        while conversations.peek().is_some() {
            let mut batch = AnnouncementBatch::default();
            let mut ends = Vec::new();
            while let Some(oldest) = conversations.next_if(|oldest| batch.add(&oldest.audience)) {
                let key = oldest.audience.conversation_key;
                ends.push((key, last_event_before(&self.database, (key, oldest.expired_seq), cutoff).await?));
            }
            paced(self.announcer.announce(&batch, Expired::Through(&ends))).await?;
        }
        Ok(())
    }
}
