//! The before-write hook, which asks the app's backend about whatever a user writes for others to see. Start at
//! [`BeforeWrite::check`].
//!
//! Callers ask after they have validated a write and before they queue it, so no transaction or writer ever waits for
//! the hook. They hold an `Option<Arc<BeforeWrite>>`, so without a hook a write does no more than test that.

mod breaker;
mod call;
mod order;
mod request;

pub use call::BeforeWrite;
pub use order::{Turn, WriteOrder};
pub use request::{Check, CheckedAction, CheckedConversation, Replacement};
