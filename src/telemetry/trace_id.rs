//! The `trace_id` that appears in responses and logs.

use std::fmt;

use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator};
use serde::{Serialize, Serializer};

/// Links a response to the log lines about it. It has the form of a W3C trace id.
#[derive(Clone, Copy, Debug)]
pub struct TraceId(pub(super) opentelemetry::TraceId);

impl TraceId {
    pub fn generate() -> Self {
        Self(RandomIdGenerator::default().new_trace_id())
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
