//! Decides when two texts count as the same: in search, in usernames and in reactions. Start at [`Folded::new`].
//!
//! Case, normalisation and character properties come from ICU4X, and segmentation and confusables from the
//! `unicode-*` crates. Indexes store folded text, so a change to the folding needs a migration that marks them stale.

mod folded;
mod identifiers;
mod letters;
mod query;
#[cfg(test)]
mod tests;

pub use folded::Folded;
pub use identifiers::{caseless, has_direction_control, lookalike_keys, same_reaction, username_keys};
pub use letters::nfc;
pub use query::{Query, Term, end_of};
