//! Writes every message to the index again, in place, so that search goes on meanwhile.
//!
//! How far it has come is a row in SQL. Whichever replica holds the lease carries on from there.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::{Index, Search, indexer};
use crate::{
    model::{ConversationKey, Error, Result, Seq},
    platform::{Txn, every, sql},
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
        let start = |txn: Txn| async move {
            let replace = txn.dialect().on_conflict("value = new(value)");
            txn.execute(sql!(
                "INSERT INTO server_state (name, value) VALUES ('reindex', ?) {replace}",
                Mark(0, 0, 0, total).text()
            ))
            .await
        };
        self.database.transaction(start).await?;
        tracing::info!(events = total, "reindexing");
        Ok(Progress { done: 0, total })
    }

    /// `None` if none is under way.
    pub async fn reindex_progress(&self) -> Result<Option<Progress>> {
        Ok(self.mark().await?.map(|Mark(_, _, done, total)| Progress { done: done.min(total), total }))
    }

    pub async fn run_reindex(&self, stop: &CancellationToken) {
        let Some(index) = self.index.as_deref() else { return stop.cancelled().await };
        every(PAUSE, "reindex", stop, || async {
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
