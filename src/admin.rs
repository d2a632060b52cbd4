//! The operations for operators and backends that span several modules: status, diagnostics, audit, replay, message
//! tracing, export, erasure and pruning. Each has its own type, such as [`StatusReporter`] or [`Replayer`]. Only an
//! export reveals message content.

mod audit;
mod diagnostics;
mod erasure;
mod export;
mod gauges;
mod installation_export;
mod jobs;
mod probes;
mod pruning;
mod replay;
mod status;
mod trace;

pub use audit::{Audit, AuditQuery, Auditor};
pub use diagnostics::Diagnostics;
pub use erasure::Eraser;
pub use export::Exporter;
pub use gauges::Gauges;
pub use installation_export::InstallationExporter;
pub use jobs::{JobLister, JobQuery, ListedJob};
pub use probes::{ServiceProbes, SessionProbes};
pub use pruning::Pruner;
pub use replay::{Discard, Replay, Replayed, Replayer};
pub use status::{Status, StatusReporter};
pub use trace::{MessageQuery, MessageTracer, Trace, TraceQuery};
