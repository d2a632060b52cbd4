//! The epoch: a random name for the database's current history. A restore or a loss of commits renews it.

use anyhow::Context;
use sea_orm::EntityTrait;

use crate::{
    model::{Epoch, Error, Result, Timestamp},
    platform::{Database, Interruption, StateKey, Txn},
    schema::lost_commit,
};

/// The epoch as stored in the database.
#[derive(Clone)]
pub struct CurrentEpoch {
    pub epoch: Epoch,
    /// When the epoch began, or `None` for the first epoch. Each renewal stores a later time, which orders the epochs.
    pub restored_at: Option<Timestamp>,
}

/// Reads the epoch, creating it if the database has none yet.
pub async fn current_epoch(database: &Database) -> anyhow::Result<CurrentEpoch> {
    let read = database.transaction(|txn| async move { lock(&txn).await }).await;
    read.map_err(Error::into_cause).context("cannot read the epoch")
}

/// Starts a new epoch, which invalidates the sequence numbers that clients hold.
pub async fn renew_epoch(database: &Database) -> anyhow::Result<Epoch> {
    let renew = |txn: Txn| async move {
        StateKey::MovedTo.remove(&txn);
        Ok(renew(&txn, lock(&txn).await?.restored_at).epoch)
    };
    database.transaction(renew).await.map_err(Error::into_cause).context("cannot renew the epoch")
}

/// Returns the epoch in which an interrupted replica restarts. If several replicas detect the same loss, the first
/// renews the epoch and the others adopt it.
pub async fn epoch_after_interruption(
    database: &Database,
    ended: &CurrentEpoch,
    interruption: &Interruption,
) -> anyhow::Result<CurrentEpoch> {
    let loss = if let Interruption::Loss(loss) = interruption { Some(loss) } else { None };
    let settle = |txn: Txn| async move {
        let stored = lock(&txn).await?;
        // A different epoch that is not newer than ours came back with old data. Clients may still remember it, so it
        // must be renewed too.
        let holds =
            if stored.epoch == ended.epoch { loss.is_none() } else { stored.restored_at > ended.restored_at };
        let current = if holds { stored } else { renew(&txn, stored.restored_at.max(ended.restored_at)) };
        loss.inspect(|loss| loss.record(&txn));
        Ok(current)
    };
    database.transaction(settle).await.map_err(Error::into_cause).context("cannot renew the epoch")
}

async fn lock(txn: &Txn) -> Result<CurrentEpoch> {
    let epoch = match StateKey::Epoch.lock(txn).await? {
        Some(epoch) => epoch,
        None => {
            let epoch = Epoch::generate();
            // A plain insert, so that if two new servers race, one fails, retries and reads the other's epoch.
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
