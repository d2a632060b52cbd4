//! Imports history. Start at [`HistoryImporter::import`].
//!
//! A batch is one transaction, outside the writers' queues. It is stored whole or not at all, and a message whose
//! `client_id` is already there is skipped, so any request can be repeated.

mod batch;
mod lookup;
mod resolve;
mod service;

pub use batch::ImportBatch;
pub use lookup::{ConversationStatus, ImportLookup, ImportQuery, MessageStatus, look_up_import};
pub use service::{HistoryImporter, ImportTally};
