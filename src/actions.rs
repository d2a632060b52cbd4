//! The action log: which API key did what to whom, with no content. Start at [`KeyUse::action`].
//!
//! An action that is one transaction writes its entry in that transaction. Any other, such as an export, commits its
//! entry first and does not happen if that fails. So nothing happens unlogged, though a logged attempt may have failed.

mod entry;
mod log;

pub use entry::{KeyUse, NewAction};
pub use log::{Action, ActionLog, ActionQuery};
