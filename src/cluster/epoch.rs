//! The epoch: a random name for this history of the database, which a restore or a loss of commits renews.

use anyhow::Context;
use sea_orm::EntityTrait;

use crate::{
    model::{Epoch, Result, Timestamp},
    platform::{Database, Interruption, StateKey, Txn},
    schema::lost_commit,
};

/// Which history of the database this is.
#[derive(Clone)]
pub struct CurrentEpoch {
    pub epoch: Epoch,
    /// When it began, unless it is the first. It rises with each renewal.
    pub restored_at: Option<Timestamp>,
}

/// The first server to ask creates it.
pub async fn current_epoch(database: &Database) -> anyhow::Result<CurrentEpoch> {
    let read = database.transaction(|txn| async move { lock(&txn).await }).await;
    read.context("cannot read the epoch")
}

/// Begins a new history, in which no client's numbers hold.
pub async fn renew_epoch(database: &Database) -> anyhow::Result<Epoch> {
    let renew = |txn: Txn| async move {
        StateKey::MovedTo.remove(&txn);
        Ok(renew(&txn, lock(&txn).await?.restored_at).epoch)
    };
    database.transaction(renew).await.context("cannot renew the epoch")
}

/// The current in which a replica goes on. Of several that find one loss, the first renews the epoch for all.
pub async fn epoch_after(
    database: &Database,
    ended: &CurrentEpoch,
    interruption: &Interruption,
) -> anyhow::Result<CurrentEpoch> {
    let loss = if let Interruption::Loss(loss) = interruption { Some(loss) } else { None };
    let settle = |txn: Txn| async move {
        let stored = lock(&txn).await?;
        // Another epoch that is not newer has come back with old data, and clients may remember it.
        let holds =
            if stored.epoch == ended.epoch { loss.is_none() } else { stored.restored_at > ended.restored_at };
        let current = if holds { stored } else { renew(&txn, stored.restored_at.max(ended.restored_at)) };
        loss.inspect(|loss| loss.record(&txn));
        Ok(current)
    };
    database.transaction(settle).await.context("cannot renew the epoch")
}

async fn lock(txn: &Txn) -> Result<CurrentEpoch> {
    let epoch = match StateKey::Epoch.lock(txn).await? {
        Some(epoch) => epoch,
        None => {
            let epoch = Epoch::generate();
            // A plain insert, so that of two first servers one fails and reads the other's.
            StateKey::Epoch.insert(txn, &epoch);
            epoch
        }
    };
    Ok(CurrentEpoch { epoch, restored_at: StateKey::RestoredAt.lock(txn).await?.map(Timestamp::from_millis) })
}

fn renew(txn: &Txn, last_restored_at: Option<Timestamp>) -> CurrentEpoch {
    let after_last = last_restored_at.map_or(0, |at| at.millis() + 1);
    let epoch = Epoch::generate();
    let restored_at = Timestamp::now().millis().max(after_last);
    StateKey::Epoch.set(txn, &epoch);
    StateKey::RestoredAt.set(txn, restored_at);
    txn.defer(lost_commit::Entity::delete_many());
    CurrentEpoch { epoch, restored_at: Some(Timestamp::from_millis(restored_at)) }
}
