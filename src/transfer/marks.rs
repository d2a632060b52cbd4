//! The markers that a copy to MySQL leaves in its source and its target, so that only one of the two can serve. If both
//! served, two diverging histories would share one epoch.

use anyhow::{Context, Result, bail};

use crate::{
    model::Error,
    platform::{Database, StateKey, Txn},
};

/// Refuses the source of a finished copy, and the target of an unfinished one.
pub async fn check_may_serve(database: &Database) -> Result<()> {
    if read_mark(database, StateKey::CopyingFrom).await?.is_some() {
        bail!("{} holds an unfinished copy; run `tidings copy` again to finish it", database.location());
    }
    refuse_if_moved(read_mark(database, StateKey::MovedTo).await?)
}

pub fn refuse_if_moved(to: Option<String>) -> Result<()> {
    let Some(place) = to else { return Ok(()) };
    bail!(
        "this data has moved to {place}; set `database_url` to it. To go back to the data as it was before the move, \
         stop every replica and run `tidings renew-epoch`"
    )
}

pub async fn read_mark(database: &Database, key: StateKey) -> Result<Option<String>> {
    key.get(database)
        .await
        .map_err(Error::into_cause)
        .with_context(|| format!("cannot read {}", database.location()))
}

/// `None` removes the mark.
pub async fn write_mark(database: &Database, key: StateKey, value: Option<&str>) -> Result<()> {
    let write = |txn: Txn| async move {
        match value {
            Some(value) => key.set(&txn, value),
            None => key.remove(&txn),
        }
        Ok(())
    };
    database
        .transaction(write)
        .await
        .map_err(Error::into_cause)
        .with_context(|| format!("cannot write to {}", database.location()))
}
