use std::fmt;

use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator};
use serde::{Serialize, Serializer};

/// Ties an answer to the log lines about it. It has the form of a W3C trace id.
#[derive(Clone, Copy, Debug)]
pub struct TraceId(opentelemetry::TraceId);

impl TraceId {
    pub fn generate() -> Self {
        Self(RandomIdGenerator::default().new_trace_id())
    }

    /// The id in a `traceparent` header, if it is well formed.
    pub fn from_traceparent(header: &str) -> Option<Self> {
        let hex = header.split('-').nth(1).filter(|hex| hex.len() == 32)?;
        opentelemetry::TraceId::from_hex(hex)
            .ok()
            .filter(|id| *id != opentelemetry::TraceId::INVALID)
            .map(Self)
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for TraceId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
