//! The epoch: a random name for this history of the database, which a restore from backup renews.

use std::time::Duration;

use tokio::time::sleep;

use super::{Conn, Database, Txn, sql};
use crate::model::{Epoch, Result};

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
