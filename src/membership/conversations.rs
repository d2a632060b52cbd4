//! Creating, updating and dissolving (deleting) conversations.

mod create;
mod dissolve;
mod update;

pub use create::{ConversationCreator, NewConversation};
pub use dissolve::Dissolver;
pub use update::{ConversationUpdate, ConversationUpdater};
