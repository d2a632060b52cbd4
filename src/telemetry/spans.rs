//! The spans that are exported by OTLP. They are `tracing` spans with their own target, which logs leave out.
//!
//! A message moves between tasks and replicas, so each step is given its parent explicitly, as a [`TraceParent`]. The
//! steps of a trace that is not sampled create no spans.

use std::{fmt, sync::OnceLock};

use opentelemetry::{
    Context, SpanId, TraceFlags,
    trace::{SpanContext, Status, TraceContextExt, TraceState},
};
use opentelemetry_sdk::trace::SdkTracer;
use serde::{Deserialize, Serialize};
use tracing::{Metadata, Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{Layer, filter::filter_fn, registry::LookupSpan};

use super::trace_id::TraceId;

/// The `tracing` target of every exported span.
pub const EXPORTED: &str = "exported";

/// A span with any other field is not exported. These fields hold only constants and numbers, never user data.
const ALLOWED_FIELDS: [&str; 9] = [
    "otel.kind",
    "otel.name",
    "http.request.method",
    "http.route",
    "http.response.status_code",
    "messaging.batch.message_count",
    "messaging.destination.name",
    "tidings.attempt",
    "tidings.devices",
];

/// Exports the allowed spans, and no log event.
pub fn export_layer<S: Subscriber + for<'a> LookupSpan<'a>>(tracer: SdkTracer) -> impl Layer<S> {
    tracing_opentelemetry::layer()
        .with_tracer(tracer)
        .with_context_activation(false)
        .with_level(false)
        .with_location(false)
        .with_target(false)
        .with_threads(false)
        .with_tracked_inactivity(false)
        .with_filter(filter_fn(is_exported).with_max_level_hint(tracing::Level::INFO))
}

fn is_exported(metadata: &Metadata<'_>) -> bool {
    let is_allowed = |field: tracing::field::Field| ALLOWED_FIELDS.contains(&field.name());
    metadata.is_span() && metadata.target() == EXPORTED && metadata.fields().iter().all(is_allowed)
}

/// The share of requests without a `traceparent` that get a span. It is unset if the operator chose another sampler.
///
/// The draw is made here and not by the SDK's sampler, which runs only after the span has been built. Building a span
/// for every send costs about 6% of throughput.
pub(super) static SAMPLED_SHARE: OnceLock<f64> = OnceLock::new();

pub fn may_be_sampled(caller: Option<TraceParent>) -> bool {
    caller.is_some() || SAMPLED_SHARE.get().is_none_or(|share| rand::random_bool(*share))
}

/// `root_span!(name, caller, fields…)` starts a request's span, which is where the sampling decision is made. `caller`
/// is the client's own span, if it sent a `traceparent`.
macro_rules! root_span {
    ($name:literal, $caller:expr $(, $($field:tt)+)?) => {{
        let caller = $caller;
        if $crate::telemetry::may_be_sampled(caller) {
            let span = tracing::info_span!(target: $crate::telemetry::EXPORTED, parent: None, $name, otel.kind = "server" $(, $($field)+)?);
            $crate::telemetry::follow(&span, caller);
            span
        } else {
            tracing::Span::none()
        }
    }};
}
pub(crate) use root_span;

/// `child_span!(name, parents, fields…)` starts a step of a trace, or makes no span if there is no parent.
/// Work that is done for several traces at once continues the first, and links to the others.
macro_rules! child_span {
    ($name:literal, $parents:expr $(, $($field:tt)+)?) => {{
        let mut parents = IntoIterator::into_iter($parents).peekable();
        if parents.peek().is_some() {
            let span = tracing::info_span!(target: $crate::telemetry::EXPORTED, parent: None, $name $(, $($field)+)?);
            $crate::telemetry::follow(&span, parents);
            span
        } else {
            tracing::Span::none()
        }
    }};
}
pub(crate) use child_span;

/// Makes the first of `parents` the span's parent, and links the span to the others.
pub fn follow(span: &Span, parents: impl IntoIterator<Item = TraceParent>) {
    let mut parents = parents.into_iter();
    if let Some(first) = parents.next() {
        // `set_parent` fails only if span export is off.
        let _ = span.set_parent(Context::new().with_remote_span_context(first.context()));
    }
    parents.for_each(|other| span.add_link(other.context()));
}

/// Marks the span as an error if `failed`. The status has no description, since a cause could quote user data.
pub fn fail_if(span: &Span, failed: bool) {
    if failed {
        span.set_status(Status::error(""));
    }
}

/// Identifies a span, so that other spans can use it as their parent. Its text form is a W3C `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TraceParent {
    trace: [u8; 16],
    span: [u8; 8],
    sampled: bool,
}

impl TraceParent {
    pub fn parse(header: &str) -> Option<Self> {
        let mut parts = header.split('-');
        let mut hex = |digits| {
            let part = parts
                .next()
                .filter(|part| part.len() == digits && part.bytes().all(|byte| byte.is_ascii_hexdigit()));
            u128::from_str_radix(part?, 16).ok()
        };
        let version = hex(2)?;
        let trace = hex(32)?;
        let span = hex(16)? as u64;
        let flags = hex(2)?;
        (version != 0xFF && trace != 0 && span != 0).then(|| Self {
            trace: trace.to_be_bytes(),
            span: span.to_be_bytes(),
            sampled: flags & 1 == 1,
        })
    }

    /// `None` unless the span is exported and sampled.
    pub fn of(span: &Span) -> Option<Self> {
        let context = span.context();
        let ids = context.span().span_context().clone();
        ids.is_sampled().then(|| Self {
            trace: ids.trace_id().to_bytes(),
            span: ids.span_id().to_bytes(),
            sampled: true,
        })
    }

    pub fn current() -> Option<Self> {
        Self::of(&Span::current())
    }

    pub fn trace_id(self) -> TraceId {
        TraceId(opentelemetry::TraceId::from_bytes(self.trace))
    }

    fn context(self) -> SpanContext {
        let flags = TraceFlags::default().with_sampled(self.sampled);
        SpanContext::new(self.trace_id().0, SpanId::from_bytes(self.span), flags, true, TraceState::NONE)
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{}-{}-0{}", self.trace_id(), SpanId::from_bytes(self.span), u8::from(self.sampled))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_is_read() {
        let good = "00-0af7651916cd43dd8448eb211c80319c-00ad6b7169203331-01";
        assert_eq!(TraceParent::parse(good).unwrap().to_string(), good);
        assert!(!TraceParent::parse(&good.replace("-01", "-02")).unwrap().sampled);
        for (part, bad) in [
            ("00-0", "ff-0"),
            ("0af7", "+af7"),
            ("00ad6b7169203331", "0000000000000000"),
            ("-01", ""),
            ("9c", "9"),
        ] {
            assert_eq!(TraceParent::parse(&good.replace(part, bad)), None, "{bad}");
        }
    }
}
