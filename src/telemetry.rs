//! Logs, metrics and traces. Start at [`metric`], which declares every metric, or at [`TraceParent`] for tracing.
//!
//! Logs never contain message text or tokens. Metrics, traces and diagnostics contain no ids either.

mod export;
mod failure_category;
mod instruments;
mod logs;
pub mod metric;
mod process;
mod recent;
mod spans;
mod trace_id;

pub use export::Telemetry;
pub use failure_category::FailureCategory;
pub use logs::start_logging;
pub use process::Usage;
pub use recent::recent_errors;
pub use spans::{EXPORTED, TraceParent, fail_if, follow, may_be_sampled};
pub(crate) use spans::{child_span, root_span};
pub use trace_id::TraceId;
