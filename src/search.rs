//! Full-text search of messages: the indexer, queries and reindexing. Start at [`Search::find`].
//!
//! An index only supplies candidates. Each hit is read again from SQL under the visibility rule, and checked against
//! the message's current text.
//!
//! Tidings tokenises text itself, in the `text` module, because the tokenisers of SQLite, MySQL and OpenSearch disagree
//! about accents, short words and CJK. With plain ASCII terms every index gives the same results, and no query text
//! reaches an engine as syntax. The cost is that any change to the tokeniser needs a reindex.

mod audit;
mod find;
mod index;
mod indexer;
mod reindex;

pub use audit::IndexAudit;
pub use find::{Search, SearchQuery};
pub use index::{DatabaseIndex, Index, OpenSearchIndex, OptionalIndex};
pub use indexer::Indexer;
pub use reindex::{Progress, Reindex, reindex_progress};
