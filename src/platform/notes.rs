//! The values in `server_state` that describe the database as a whole.

use std::str::FromStr;

use anyhow::{Result, anyhow, bail};

use super::{Database, SqliteFile, Txn, sql};
use crate::model::{self, Error};

#[derive(Clone, Copy)]
pub enum Note {
    Epoch,
    /// When the epoch was last renewed, in milliseconds.
    RestoredAt,
    /// On an unfinished copy: the epoch of its source.
    CopyingFrom,
    /// On the source of a finished copy: where that is.
    MovedTo,
    /// Commit counters that last moved before this time, in milliseconds, may have been deleted.
    PrunedBefore,
    /// The feature level that every replica must have.
    FeatureLevel,
    /// The last epoch for which a reindex was started.
    IndexedEpoch,
    /// The schema version that `tidings migrate --to` went back to, until the next migration.
    RolledBackTo,
}

impl Note {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Epoch => "epoch",
            Self::PrunedBefore => "counters_pruned_before",
            Self::FeatureLevel => "feature_level",
            Self::IndexedEpoch => "indexed_epoch",
            Self::RolledBackTo => "rolled_back_to",
            Self::RestoredAt => "restored_at",
            Self::CopyingFrom => "copying_from",
            Self::MovedTo => "moved_to",
        }
    }

    /// Those that belong to one end of a copy, as an SQL list.
    pub(super) fn of_a_copy() -> String {
        format!("'{}', '{}'", Self::CopyingFrom.name(), Self::MovedTo.name())
    }

    pub fn set(self, txn: &Txn, value: Option<&str>) {
        match value {
            Some(value) => {
                let replace = txn.dialect().on_conflict("value = new(value)");
                txn.insert("server_state (name, value)", [[self.name().into(), value.into()]], &replace);
            }
            None => txn.defer(sql!("DELETE FROM server_state WHERE name = ?", self.name())),
        }
    }

    /// Reads it, and keeps other transactions from changing it.
    pub async fn lock<T: FromStr>(self, txn: &Txn) -> model::Result<Option<T>> {
        let lock = txn.dialect().for_update();
        let text: Option<String> =
            txn.tuple(sql!("SELECT value FROM server_state WHERE name = ? {lock}", self.name())).await?;
        let malformed = |_| Error::fault(format!("`{}` in server_state is malformed", self.name()));
        text.map(|text| text.parse().map_err(malformed)).transpose()
    }

    /// For a number that never falls, and is 0 until it is set. Returns it as it then stands.
    pub async fn raise(self, txn: &Txn, number: i64) -> model::Result<i64> {
        match self.lock::<i64>(txn).await? {
            Some(stored) if stored >= number => return Ok(stored),
            Some(_) => self.set(txn, Some(&number.to_string())),
            // An absent row cannot be locked. Of two plain inserts one fails, and its transaction runs again.
            None => txn.insert(
                "server_state (name, value)",
                [[self.name().into(), number.to_string().into()]],
                "",
            ),
        }
        Ok(number)
    }
}

impl Database {
    pub async fn note(&self, note: Note) -> Result<Option<String>> {
        let read = self.tuple(sql!("SELECT value FROM server_state WHERE name = ?", note.name())).await;
        read.map_err(|error| anyhow!("cannot read {}: {}", self.location(), error.cause()))
    }

    pub async fn set_note(&self, note: Note, value: Option<&str>) -> Result<()> {
        let write = |txn: Txn| async move {
            note.set(&txn, value);
            Ok(())
        };
        self.transaction(write)
            .await
            .map_err(|error| anyhow!("cannot write to {}: {}", self.location(), error.cause()))
    }

    /// Refuses the end of a copy that must not serve. With both serving, one epoch would name two histories.
    pub async fn check_may_serve(&self) -> Result<()> {
        if self.note(Note::CopyingFrom).await?.is_some() {
            bail!("{} holds an unfinished copy; run `tidings copy` again to finish it", self.location());
        }
        refuse_if_moved(self.note(Note::MovedTo).await?)
    }
}

impl SqliteFile {
    /// Where its data has gone, if it has.
    pub async fn moved_to(&self) -> Result<Option<String>> {
        let read = format!("SELECT value FROM server_state WHERE name = '{}'", Note::MovedTo.name());
        Ok(self.rows::<(String,)>(read).await?.pop().map(|(place,)| place))
    }
}

pub fn refuse_if_moved(to: Option<String>) -> Result<()> {
    let Some(place) = to else { return Ok(()) };
    bail!(
        "this data has moved to {place}; set `database_url` to it. To go back to the data as it was before the move, \
         stop every replica and run `tidings renew-epoch`"
    )
}
