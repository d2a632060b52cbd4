//! Logs, metrics and traces. Start at [`metric`], which has every metric, or at [`Span`].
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
pub use spans::{Span, TraceParent};
pub use trace_id::TraceId;
pub use trouble::Trouble;
