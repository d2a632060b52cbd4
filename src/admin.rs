//! What an operator or an app's backend asks that spans modules. Only an export shows message content.

mod audit;
mod diagnostics;
mod erasure;
mod export;
mod gauges;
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
pub use probes::{ServiceProbes, SessionProbes};
pub use pruning::Pruner;
pub use replay::{Discard, Replay, Replayed, Replayer};
pub use status::{Status, StatusReporter};
pub use trace::{MessageQuery, MessageTracer, Trace, TraceQuery};
