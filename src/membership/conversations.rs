//! Creating, updating, dissolving (deleting) and purging conversations, and the index of their metadata.

mod create;
mod dissolve;
mod fields;
mod metadata_index;
mod update;

pub use create::{ConversationCreator, NewConversation};
pub use dissolve::Dissolver;
pub use metadata_index::{MetadataFilter, MetadataUpgrade};
pub use update::{ConversationUpdate, ConversationUpdater};
