//! The life of a conversation: creating it, changing it, and dissolving it.

mod create;
mod dissolve;
mod update;

pub use create::{ConversationCreator, NewConversation};
pub use dissolve::Dissolver;
pub use update::{ConversationUpdate, ConversationUpdater};
