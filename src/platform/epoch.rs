//! The epoch: a random name for this history of the database, which a restore from backup renews.

use std::time::Duration;

use anyhow::anyhow;
use tokio::time::sleep;

use super::{Conn, Database, Note, Txn, sql};
use crate::model::{Epoch, Result, Timestamp};

const WATCH_PAUSE: Duration = Duration::from_secs(1);

impl Database {
    /// The first server to ask creates it.
    pub async fn epoch(&self) -> Result<Epoch> {
        let read_or_create = |txn: Txn| async move {
            if let Some(epoch) = stored(&txn).await? {
                return Ok(epoch);
            }
            let epoch = Epoch::generate();
            txn.execute(sql!("INSERT INTO server_state (name, value) VALUES ('epoch', ?)", epoch.clone()))
                .await?;
            Ok(epoch)
        };
        self.transaction(read_or_create).await
    }

    /// Begins a new history, in which no client's numbers hold.
    pub async fn renew_epoch(&self) -> anyhow::Result<Epoch> {
        let renew = |txn: Txn| async move {
            let (epoch, replace) = (Epoch::generate(), txn.dialect().on_conflict("value = new(value)"));
            txn.insert("server_state (name, value)", [["epoch".into(), epoch.clone().into()]], &replace);
            Note::RestoredAt.set(&txn, Some(&Timestamp::now().millis().to_string()));
            Note::MovedTo.set(&txn, None);
            Ok(epoch)
        };
        self.transaction(renew).await.map_err(|error| anyhow!("cannot renew the epoch: {}", error.cause()))
    }

    pub async fn restored_at(&self) -> anyhow::Result<Option<Timestamp>> {
        self.note(Note::RestoredAt)
            .await?
            .map(|millis| Ok(Timestamp::from_millis(millis.parse()?)))
            .transpose()
    }

    /// Resolves if the database is restored under a running server. Its keys may then be given out again, so
    /// what the process has cached could mistake one user for another.
    pub async fn epoch_ends(&self, epoch: &Epoch) {
        while stored(self).await.map_or(true, |now| now.as_ref() == Some(epoch)) {
            sleep(WATCH_PAUSE).await;
        }
    }
}

async fn stored(conn: &Conn) -> Result<Option<Epoch>> {
    conn.tuple(sql!("SELECT value FROM server_state WHERE name = 'epoch'")).await
}
