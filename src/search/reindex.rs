//! Writes every message to the index again, in place, so that search goes on meanwhile.
//!
//! How far it has come is a row in SQL. Whichever replica holds the lease carries on from there.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::{Index, Search, indexer};
use crate::{
    model::{ConversationKey, Epoch, Error, Result, Seq},
    platform::{Note, Txn, every, sql},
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

/// The last conversation and `seq` read, the events read, and how many there were at the start.
#[derive(Serialize, Deserialize)]
struct Mark(i64, i64, i64, i64);

impl Mark {
    fn text(&self) -> String {
        serde_json::to_string(self).expect("it is four numbers")
    }
}

impl Search {
    /// One that is under way starts again.
    pub async fn start_reindex(&self) -> Result<Progress> {
        self.index()?;
        let total = self.journal.event_count().await?;
        self.database.transaction(|txn: Txn| async move { start(&txn, total).await }).await?;
        tracing::info!(events = total, "reindexing");
        Ok(Progress { done: 0, total })
    }

    /// Starts one unless a replica has already done so for this epoch.
    async fn start_reindex_once(&self, epoch: &Epoch) -> Result<()> {
        let indexed = |txn: Txn| async move { Note::IndexedEpoch.lock::<Epoch>(&txn).await };
        if self.database.transaction(indexed).await?.as_ref() == Some(epoch) {
            return Ok(());
        }
        let total = self.journal.event_count().await?;
        let start = |txn: Txn| async move {
            Note::IndexedEpoch.set(&txn, Some(&epoch.to_string()));
            start(&txn, total).await
        };
        self.database.transaction(start).await?;
        tracing::info!(events = total, "reindexing for the new epoch");
        Ok(())
    }

    /// `None` if none is under way.
    pub async fn reindex_progress(&self) -> Result<Option<Progress>> {
        Ok(self.mark().await?.map(|Mark(_, _, done, total)| Progress { done: done.min(total), total }))
    }

    /// `to_fill` is an epoch whose index began empty, though the database did not.
    pub async fn run_reindex(&self, to_fill: Option<Epoch>, stop: &CancellationToken) {
        let Some(index) = self.index.as_deref() else { return stop.cancelled().await };
        let started = OnceCell::new();
        every(PAUSE, "reindex", stop, || async {
            if let Some(epoch) = &to_fill {
                started.get_or_try_init(|| self.start_reindex_once(epoch)).await?;
            }
            while let Some(mark) = self.mark().await? {
                if stop.is_cancelled() || !self.outbox.hold("reindex", LEASE).await? {
                    break;
                }
                self.step(index, &mark).await?;
            }
            Ok(())
        })
        .await;
    }

    async fn mark(&self) -> Result<Option<Mark>> {
        let text: Option<String> =
            self.database.tuple(sql!("SELECT value FROM server_state WHERE name = 'reindex'")).await?;
        text.map(|text| serde_json::from_str(&text).map_err(Error::fault)).transpose()
    }

    async fn step(&self, index: &dyn Index, from: &Mark) -> Result<()> {
        let Mark(conversation, seq, done, total) = *from;
        let (documents, last) =
            self.journal.documents_after((ConversationKey(conversation), Seq(seq)), EVENTS_PER_STEP).await?;
        for ((conversation, seq), cause) in indexer::write(index, documents).await? {
            tracing::error!(
                conversation = conversation.0,
                seq = seq.0,
                cause,
                "a message is left out of the index"
            );
        }
        // Only from where this step began, so that it does not undo a new start.
        let advance = |txn: Txn| async move {
            txn.execute(match last {
                Some((conversation, seq)) => sql!(
                    "UPDATE server_state SET value = ? WHERE name = 'reindex' AND value = ?",
                    Mark(conversation.0, seq.0, done + EVENTS_PER_STEP, total).text(),
                    from.text()
                ),
                None => sql!("DELETE FROM server_state WHERE name = 'reindex' AND value = ?", from.text()),
            })
            .await
        };
        if self.database.transaction(advance).await? == 1 && last.is_none() {
            tracing::info!("reindexed");
        }
        Ok(())
    }
}

async fn start(txn: &Txn, total: i64) -> Result<()> {
    let (replace, mark) = (txn.dialect().on_conflict("value = new(value)"), Mark(0, 0, 0, total).text());
    txn.execute(sql!("INSERT INTO server_state (name, value) VALUES ('reindex', ?) {replace}", mark))
        .await
        .map(drop)
}
