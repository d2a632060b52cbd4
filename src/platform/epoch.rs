//! The epoch: a random name for this history of the database, which a restore or a loss of commits renews.

use anyhow::anyhow;

use super::{Database, Interruption, Note, Txn, sql};
use crate::model::{Epoch, Result, Timestamp};

/// Which history of the database this is.
#[derive(Clone)]
pub struct Era {
    pub epoch: Epoch,
    /// When it began, unless it is the first. It rises with each renewal.
    pub restored_at: Option<Timestamp>,
}

impl Database {
    /// The first server to ask creates it.
    pub async fn era(&self) -> anyhow::Result<Era> {
        let read = self.transaction(|txn| async move { lock(&txn).await }).await;
        read.map_err(|error| anyhow!("cannot read the epoch: {}", error.cause()))
    }

    /// Begins a new history, in which no client's numbers hold.
    pub async fn renew_epoch(&self) -> anyhow::Result<Epoch> {
        let renew = |txn: Txn| async move {
            Note::MovedTo.set(&txn, None);
            Ok(renew(&txn, lock(&txn).await?.restored_at).epoch)
        };
        self.transaction(renew).await.map_err(|error| anyhow!("cannot renew the epoch: {}", error.cause()))
    }

    /// The era in which a replica goes on. Of several that find one loss, the first renews the epoch for all.
    pub async fn era_after(&self, ended: &Era, interruption: &Interruption) -> anyhow::Result<Era> {
        let loss = if let Interruption::Loss(loss) = interruption { Some(loss) } else { None };
        let settle = |txn: Txn| async move {
            let stored = lock(&txn).await?;
            // Another epoch that is not newer has come back with old data, and clients may remember it.
            let holds = if stored.epoch == ended.epoch {
                loss.is_none()
            } else {
                stored.restored_at > ended.restored_at
            };
            let era = if holds { stored } else { renew(&txn, stored.restored_at.max(ended.restored_at)) };
            loss.inspect(|loss| loss.record(&txn));
            Ok(era)
        };
        self.transaction(settle).await.map_err(|error| anyhow!("cannot renew the epoch: {}", error.cause()))
    }
}

async fn lock(txn: &Txn) -> Result<Era> {
    let epoch = match Note::Epoch.lock(txn).await? {
        Some(epoch) => epoch,
        None => {
            let epoch = Epoch::generate();
            // A plain insert, so that of two first servers one fails and reads the other's.
            txn.insert("server_state (name, value)", [[Note::Epoch.name().into(), epoch.clone().into()]], "");
            epoch
        }
    };
    Ok(Era { epoch, restored_at: Note::RestoredAt.lock(txn).await?.map(Timestamp::from_millis) })
}

fn renew(txn: &Txn, last_restored_at: Option<Timestamp>) -> Era {
    let after_last = last_restored_at.map_or(0, |at| at.millis() + 1);
    let (epoch, restored_at) = (Epoch::generate(), Timestamp::now().millis().max(after_last));
    Note::Epoch.set(txn, Some(&epoch.to_string()));
    Note::RestoredAt.set(txn, Some(&restored_at.to_string()));
    txn.defer(sql!("DELETE FROM lost_commits"));
    Era { epoch, restored_at: Some(Timestamp::from_millis(restored_at)) }
}
