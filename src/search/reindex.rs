//! Writes every message to the index again, in place, so that search keeps working during a reindex.
//!
//! Progress is stored in SQL, and whichever replica holds the lease continues from there.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use utoipa::ToSchema;

use super::{index::OptionalIndex, indexer::write_to_index};
use crate::{
    cluster::{FOLDING_AND_THUMBNAILS, FeatureGate, ResumableTask, Schedule, TaskLease},
    journal::{event_count, searchable_messages_after},
    model::{ConversationKey, Epoch, Error, Result, Seq},
    platform::{Conn, Database, StateKey, Txn},
};

const PAUSE: Duration = Duration::from_secs(1);
const LEASE: Duration = Duration::from_secs(10);
const EVENTS_PER_STEP: i64 = 256;

/// In events, of which messages are only some.
#[derive(Serialize, ToSchema)]
pub struct Progress {
    done: i64,
    total: i64,
}

/// The progress of a reindex, stored as a JSON array: the last position read, the number of events read, and the number
/// of events at the start.
#[derive(Serialize, Deserialize)]
struct ReindexMark(ConversationKey, Seq, i64, i64);

impl ReindexMark {
    fn text(&self) -> String {
        serde_json::to_string(self).expect("it is four numbers")
    }

    async fn read(conn: &Conn) -> Result<Option<Self>> {
        let text: Option<String> = StateKey::Reindex.get(conn).await?;
        text.map(|text| serde_json::from_str(&text).map_err(Error::fault)).transpose()
    }
}

/// `None` if no reindex is under way.
pub async fn reindex_progress(conn: &Conn) -> Result<Option<Progress>> {
    Ok(ReindexMark::read(conn)
        .await?
        .map(|ReindexMark(_, _, done, total)| Progress { done: done.min(total), total }))
}

pub struct Reindex {
    database: Database,
    index: OptionalIndex,
    features: Arc<FeatureGate>,
    /// Set if this epoch's index started empty although the database already had messages, so it needs a reindex.
    epoch_to_reindex: Option<Epoch>,
    filling: OnceCell<()>,
}

impl Reindex {
    pub const SCHEDULE: Schedule = Schedule { poll: PAUSE, lease_time: LEASE, longest_retry: PAUSE };

    pub fn new(
        database: Database,
        index: OptionalIndex,
        features: Arc<FeatureGate>,
        epoch_to_reindex: Option<Epoch>,
    ) -> Self {
        Self { database, index, features, epoch_to_reindex, filling: OnceCell::new() }
    }

    /// Starts a reindex. If one is already running, it restarts from the beginning.
    pub async fn start(&self) -> Result<Progress> {
        self.index.required()?;
        let total = event_count(&self.database).await?;
        let start = |txn: Txn| async move {
            mark_start(&txn, total);
            Ok(())
        };
        self.database.transaction(start).await?;
        tracing::info!(events = total, "reindexing");
        Ok(Progress { done: 0, total })
    }

    /// Starts a reindex unless a replica has already started one for this epoch.
    async fn start_once(&self, epoch: &Epoch) -> Result<()> {
        if StateKey::IndexedEpoch.get(&self.database).await?.as_ref() == Some(epoch) {
            return Ok(());
        }
        let total = event_count(&self.database).await?;
        let start = |txn: Txn| async move {
            StateKey::IndexedEpoch.set(&txn, epoch);
            mark_start(&txn, total);
            Ok(())
        };
        self.database.transaction(start).await?;
        tracing::info!(events = total, "reindexing for the new epoch");
        Ok(())
    }

    /// Starts a reindex if a migration has marked the stored terms as stale. It waits until the last older replica has
    /// gone, since that one still writes terms in the old way.
    async fn start_if_stale(&self) -> Result<()> {
        if self.features.level() < FOLDING_AND_THUMBNAILS
            || StateKey::StaleTerms.get::<String>(&self.database).await?.is_none()
        {
            return Ok(());
        }
        let total = event_count(&self.database).await?;
        let start = |txn: Txn| async move {
            if StateKey::StaleTerms.lock::<String>(&txn).await?.is_some() {
                StateKey::StaleTerms.remove(&txn);
                mark_start(&txn, total);
            }
            Ok(())
        };
        self.database.transaction(start).await?;
        tracing::info!(events = total, "reindexing after the upgrade");
        Ok(())
    }

    async fn step(&self, from: &ReindexMark) -> Result<()> {
        let ReindexMark(conversation, seq, done, total) = *from;
        let (documents, last) =
            searchable_messages_after(&self.database, (conversation, seq), EVENTS_PER_STEP).await?;
        for ((conversation, seq), cause) in write_to_index(self.index.required()?, documents).await? {
            tracing::error!(
                conversation = conversation.0,
                seq = seq.0,
                cause,
                "a message is left out of the index"
            );
        }
        let advance = |txn: Txn| async move {
            // An operator may have started the reindex again during this step.
            if StateKey::Reindex.lock(&txn).await? != Some(from.text()) {
                return Ok(false);
            }
            match last {
                Some((key, seq)) => {
                    StateKey::Reindex.set(&txn, ReindexMark(key, seq, done + EVENTS_PER_STEP, total).text())
                }
                None => StateKey::Reindex.remove(&txn),
            }
            Ok(last.is_none())
        };
        if self.database.transaction(advance).await? {
            tracing::info!("reindexed");
        }
        Ok(())
    }
}

#[async_trait]
impl ResumableTask for Reindex {
    const NAME: &str = "reindex";
    type Work = ();

    async fn pending(&self) -> Result<Vec<()>> {
        if self.index.get().is_none() {
            return Ok(Vec::new());
        }
        if let Some(epoch) = &self.epoch_to_reindex {
            self.filling.get_or_try_init(|| self.start_once(epoch)).await?;
        }
        self.start_if_stale().await?;
        Ok(Vec::from_iter(ReindexMark::read(&self.database).await?.map(drop)))
    }

    async fn resume(&self, (): &(), lease: &TaskLease<'_>) -> Result<()> {
        while let Some(mark) = ReindexMark::read(&self.database).await? {
            lease.renew().await?;
            self.step(&mark).await?;
        }
        Ok(())
    }
}

fn mark_start(txn: &Txn, total: i64) {
    StateKey::Reindex.set(txn, ReindexMark(ConversationKey(0), Seq(0), 0, total).text());
}
