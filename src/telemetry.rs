//! Logs, trace ids and OpenTelemetry metrics. Each module declares its own instruments with [`counter!`].
//!
//! Logs hold no message text and no token. Metrics hold no ids either.

mod logs;
mod metrics;
mod trace_id;

pub use logs::start_logging;
pub use metrics::Metrics;
pub(crate) use metrics::counter;
pub use trace_id::TraceId;
