//! Finds messages by their words. Start at [`Search::find`].
//!
//! Text is cut into terms here and not by the index, so every index gives the same results. An index only
//! proposes: each hit is read again from SQL, under the visibility rule, and checked against its present text.
//!
//! Three engines' tokenisers would disagree about accents, short words and CJK. Given plain ASCII terms they cannot, and no
//! query text reaches them as syntax.

mod audit;
mod find;
mod index;
mod indexer;
mod reindex;
mod terms;

pub use audit::IndexAudit;
pub use find::{Search, SearchQuery};
pub use index::{DatabaseIndex, Index, OpenSearchIndex, OptionalIndex};
pub use indexer::Indexer;
pub use reindex::{Progress, Reindex, reindex_progress};
