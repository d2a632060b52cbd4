//! Logs, trace ids and OpenTelemetry metrics. Each module declares its own instruments with [`counter!`].
//!
//! Logs hold no message text and no token. Metrics and diagnostics hold no ids either.

mod logs;
mod metrics;
mod process;
mod recent;
mod trace_id;
mod trouble;

pub use logs::start_logging;
pub use metrics::Metrics;
pub(crate) use metrics::counter;
pub use process::Usage;
pub use recent::recent_errors;
pub use trace_id::TraceId;
pub use trouble::Trouble;
