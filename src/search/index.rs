//! Where terms are kept. The suite's `search` tests hold every index to the same results.

mod database;
mod opensearch;
mod scan;

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

pub use self::{database::DatabaseIndex, opensearch::OpenSearchIndex};
use super::terms::Term;
use crate::{
    journal::{Document, Place},
    model::{ConversationKey, Result, Seq, UserKey},
};

pub struct Entry {
    /// Its text is not read.
    pub document: Document,
    pub terms: String,
}

/// An entry as an index has it.
pub struct Indexed {
    pub version: Seq,
    /// `None` if the index cannot give them back.
    pub terms: Option<String>,
}

/// A message's time, conversation and `seq`. Hits come in falling order of these.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hit(pub i64, pub i64, pub i64);

impl Hit {
    pub const NEWEST: Self = Self(i64::MAX, 0, 0);

    pub fn place(&self) -> Place {
        (ConversationKey(self.1), Seq(self.2))
    }
}

pub struct Question<'a> {
    /// Not empty.
    pub terms: &'a [Term],
    /// Only in this user's conversations, past their `first_seq` and what they cleared. Were those left to the
    /// later check, a page's cursor would tell that an invisible message has a word.
    pub reader: Option<UserKey>,
    pub conversation: Option<ConversationKey>,
    pub sender: Option<UserKey>,
    pub before: Hit,
    pub count: i64,
    /// From then on, an index that can give part of the answer does so.
    pub deadline: Instant,
}

pub struct Found {
    pub hits: Vec<Hit>,
    /// Where to go on, if the deadline came before there were enough hits.
    pub rest: Option<Hit>,
}

#[async_trait]
pub trait Index: Send + Sync {
    /// May be repeated, and in any order: an entry never replaces one of a higher version. A recalled message is
    /// written with no terms, since a deletion would forget its version. Returns the entries that were refused.
    async fn write(&self, entries: &[Entry]) -> Result<Vec<(Place, String)>>;

    /// Sees every write that has returned, and leaves out messages that have no entry.
    async fn read(&self, messages: BTreeSet<Place>) -> Result<HashMap<Place, Indexed>>;

    /// May lag behind writes by a second or so.
    async fn find(&self, question: &Question<'_>) -> Result<Found>;

    /// `None` if it has no health apart from the database's.
    async fn check(&self) -> Option<Result<()>>;
}
