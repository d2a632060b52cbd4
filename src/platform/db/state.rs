//! The values in `server_state`, which describe the database as a whole.

use std::str::FromStr;

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, Set, sea_query::OnConflict};

use super::{conn::Conn, txn::Txn};
use crate::{
    model::{Error, Result},
    schema::server_state,
};

#[derive(Clone, Copy)]
pub enum StateKey {
    Epoch,
    /// When the epoch was last renewed, in milliseconds.
    RestoredAt,
    /// Set on an unfinished copy to MySQL. The value is the epoch of the source.
    CopyingFrom,
    /// Set on the source of a finished copy to MySQL. The value is the location of the copy.
    MovedTo,
    /// Commit counters that were last updated before this time, in milliseconds, may have been deleted.
    PrunedBefore,
    /// The feature level that every replica must have.
    FeatureLevel,
    /// The last epoch for which a reindex was started.
    IndexedEpoch,
    /// The progress of the running reindex.
    Reindex,
    /// Set by a migration that changes how text is folded, until a reindex has started.
    StaleTerms,
    /// Likewise for users' names. The value is the key of the last user whose name has been indexed again.
    StaleNames,
    /// Likewise for conversations' metadata. The value is the key of the last conversation that has been indexed.
    StaleMetadata,
    /// `retention.message_seconds` in milliseconds, as the replica that started last has it. Absent for no limit.
    MessageLifetime,
    /// Set from when expired content is deleted until no copy of it is left in SQLite's log or in the file store.
    DeletedContent,
    /// A row that registrations lock, so that two look-alike usernames cannot be registered at once.
    Registrations,
    /// When the status last tested that the database takes writes, in milliseconds.
    WriteProbe,
    /// The schema version that `tidings migrate --to` went back to, until the next migration.
    RolledBackTo,
    /// The serial number of the latest ban, revocation or erasure.
    Restrictions,
    /// The name of the empty object that ties the database to its file store.
    FileStore,
    /// The private key that signs Web Push requests. Every subscription is tied to it.
    WebPushKey,
}

impl StateKey {
    pub fn name(self) -> &'static str {
        match self {
            Self::Epoch => "epoch",
            Self::RestoredAt => "restored_at",
            Self::CopyingFrom => "copying_from",
            Self::MovedTo => "moved_to",
            Self::PrunedBefore => "counters_pruned_before",
            Self::FeatureLevel => "feature_level",
            Self::IndexedEpoch => "indexed_epoch",
            Self::Reindex => "reindex",
            Self::StaleTerms => "stale_terms",
            Self::StaleNames => "stale_names",
            Self::StaleMetadata => "stale_metadata",
            Self::MessageLifetime => "message_lifetime",
            Self::DeletedContent => "deleted_content",
            Self::Registrations => "registrations",
            Self::WriteProbe => "write_probe",
            Self::RolledBackTo => "rolled_back_to",
            Self::Restrictions => "restrictions",
            Self::FileStore => "file_store",
            Self::WebPushKey => "web_push_key",
        }
    }

    pub async fn get<T: FromStr>(self, conn: &Conn) -> Result<Option<T>> {
        self.parse(server_state::Entity::find_by_id(self.name()).one(conn).await?)
    }

    /// Reads the value, and keeps other transactions from changing it. An absent value cannot be locked.
    pub async fn lock<T: FromStr>(self, txn: &Txn) -> Result<Option<T>> {
        self.parse(server_state::Entity::find_by_id(self.name()).lock_exclusive().one(txn).await?)
    }

    pub fn set(self, txn: &Txn, value: impl ToString) {
        let mut replace = OnConflict::column(server_state::Column::Name);
        replace.update_column(server_state::Column::Value);
        txn.defer(server_state::Entity::insert(self.row(value)).on_conflict(replace));
    }

    /// Sets a value that was absent. Of two transactions that race, one fails on the primary key and runs again.
    pub fn insert(self, txn: &Txn, value: impl ToString) {
        txn.defer(server_state::Entity::insert(self.row(value)));
    }

    pub fn remove(self, txn: &Txn) {
        txn.defer(server_state::Entity::delete_many().filter(server_state::Column::Name.eq(self.name())));
    }

    /// Raises the stored number to `number` if it is lower, and returns the resulting value.
    pub async fn raise(self, txn: &Txn, number: i64) -> Result<i64> {
        match self.lock::<i64>(txn).await? {
            Some(stored) if stored >= number => return Ok(stored),
            Some(_) => self.set(txn, number),
            None => self.insert(txn, number),
        }
        Ok(number)
    }

    fn row(self, value: impl ToString) -> server_state::ActiveModel {
        server_state::ActiveModel { name: Set(self.name().to_owned()), value: Set(value.to_string()) }
    }

    fn parse<T: FromStr>(self, row: Option<server_state::Model>) -> Result<Option<T>> {
        let malformed = |_| Error::fault(format!("`{}` in server_state is malformed", self.name()));
        row.map(|row| row.value.parse().map_err(malformed)).transpose()
    }
}
