//! Logs, metrics and traces. Start at [`metric`], which has every metric, or at [`TraceParent`].
//!
//! Logs hold no message text and no token. Metrics, traces and diagnostics hold no ids either.

mod export;
mod instruments;
mod logs;
pub mod metric;
mod process;
mod recent;
mod spans;
mod trace_id;
mod trouble;

pub use export::Telemetry;
pub use logs::start_logging;
pub use process::Usage;
pub use recent::recent_errors;
pub use spans::{EXPORTED, TraceParent, fail_if, follow};
pub(crate) use spans::{child_span, root_span};
pub use trace_id::TraceId;
pub use trouble::Trouble;
