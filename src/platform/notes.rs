//! What restores and moves leave in `server_state`, for the servers that come after them.

use anyhow::{Result, anyhow, bail};

use super::{Database, SqliteFile, Txn, sql};

#[derive(Clone, Copy)]
pub enum Note {
    /// When the epoch was last renewed, in milliseconds.
    RestoredAt,
    /// On an unfinished copy: the epoch of its source.
    CopyingFrom,
    /// On the source of a finished copy: where that is.
    MovedTo,
}

impl Note {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::RestoredAt => "restored_at",
            Self::CopyingFrom => "copying_from",
            Self::MovedTo => "moved_to",
        }
    }

    /// Those that belong to one end of a copy, as an SQL list.
    pub(super) fn of_a_copy() -> String {
        format!("'{}', '{}'", Self::CopyingFrom.name(), Self::MovedTo.name())
    }

    pub(super) fn set(self, txn: &Txn, value: Option<&str>) {
        txn.defer(sql!("DELETE FROM server_state WHERE name = ?", self.name()));
        txn.insert("server_state (name, value)", value.map(|value| [self.name().into(), value.into()]), "");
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
