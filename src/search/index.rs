//! The [`Index`] trait and its types. The suite's `search` tests check that every implementation gives the same
//! results.

mod database;
mod opensearch;
mod scan;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

pub use database::{DatabaseIndex, write_entries};
pub use opensearch::OpenSearchIndex;

use crate::{
    journal::SearchableMessage,
    model::{ConversationKey, Error, LogPosition, Reason, Result, Seq, UserKey},
    text::{Folded, Term},
};

pub struct IndexEntry {
    /// The message. Indexes ignore its `text` and store `terms` instead.
    pub document: SearchableMessage,
    pub terms: String,
}

/// A text's terms as an index stores them, separated by spaces.
pub fn terms_of(text: &str) -> String {
    Vec::from_iter(Folded::new(text).terms()).join(" ")
}

/// An entry as read back from an index.
pub struct Indexed {
    pub version: Seq,
    /// `None` if the index cannot return an entry's terms.
    pub terms: Option<String>,
}

/// A message's time in milliseconds, its conversation and its `seq`. Hits are returned in descending order of these.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(i64, ConversationKey, Seq)", into = "(i64, ConversationKey, Seq)")]
pub struct Hit {
    pub at: i64,
    pub conversation: ConversationKey,
    pub seq: Seq,
}

impl Hit {
    pub const NEWEST: Self = Self::start_of(i64::MAX);

    /// The lowest hit that this millisecond can have.
    pub const fn start_of(at: i64) -> Self {
        Self { at, conversation: ConversationKey(0), seq: Seq(0) }
    }

    pub fn position(&self) -> LogPosition {
        (self.conversation, self.seq)
    }
}

impl From<(i64, ConversationKey, Seq)> for Hit {
    fn from((at, conversation, seq): (i64, ConversationKey, Seq)) -> Self {
        Self { at, conversation, seq }
    }
}

impl From<Hit> for (i64, ConversationKey, Seq) {
    fn from(hit: Hit) -> Self {
        (hit.at, hit.conversation, hit.seq)
    }
}

pub struct IndexQuery<'a> {
    /// Not empty.
    pub terms: &'a [Term],
    /// Restricts the search to this user's conversations, from their `first_seq` and after any history that they
    /// cleared. If this were left to the later SQL check, a page's cursor could reveal that an invisible message
    /// contains a word.
    pub reader: Option<UserKey>,
    pub conversation: Option<ConversationKey>,
    pub sender: Option<UserKey>,
    pub before: Hit,
    pub count: i64,
    /// After this time, an index that can return partial results does so.
    pub deadline: Instant,
}

pub struct FoundHits {
    pub hits: Vec<Hit>,
    /// Where to continue, if the deadline passed before there were enough hits.
    pub rest: Option<Hit>,
}

#[async_trait]
pub trait Index: Send + Sync {
    /// Writes entries, and returns those that the index rejected. Writes may be repeated or reordered, because an entry
    /// never replaces one with a higher version. A recalled message is written with no terms, since deleting its entry
    /// would lose the version.
    async fn write(&self, entries: &[IndexEntry]) -> Result<Vec<(LogPosition, String)>>;

    /// Reads entries back, leaving out messages that have none. It sees every write that has completed.
    async fn read(&self, messages: BTreeSet<LogPosition>) -> Result<HashMap<LogPosition, Indexed>>;

    /// May lag behind writes by a second or so.
    async fn find(&self, question: &IndexQuery<'_>) -> Result<FoundHits>;

    fn is_in_database(&self) -> bool;

    /// Checks the index's health. Returns `None` if the index is part of the database and needs no check of its own.
    async fn check(&self) -> Option<Result<()>>;
}

/// The index in use, or none if search is turned off. Cheap to clone.
#[derive(Clone)]
pub struct OptionalIndex(pub Option<Arc<dyn Index>>);

impl OptionalIndex {
    pub fn get(&self) -> Option<&dyn Index> {
        self.0.as_deref()
    }

    pub fn required(&self) -> Result<&dyn Index> {
        self.get().ok_or(Error::Forbidden(Reason::Setting, "search is turned off"))
    }

    /// `None` unless the index is a service of its own.
    pub async fn check(&self) -> Option<Result<()>> {
        self.get()?.check().await
    }
}
