//! Spans, which cost a branch unless their trace is sampled. They hold only this program's own words and numbers.
//!
//! A message changes tasks and replicas on its way, so each step is told its parent, as a [`TraceParent`].

use std::{borrow::Cow, fmt, sync::OnceLock};

use opentelemetry::{
    Context, KeyValue, SpanId, TraceFlags,
    trace::{Link, Span as _, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt, TraceState},
};
use opentelemetry_sdk::trace::SdkTracer;
use serde::{Deserialize, Serialize};

use super::TraceId;

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

tokio::task_local! {
    static CURRENT: Option<TraceParent>;
}

pub(super) fn install(tracer: SdkTracer) {
    let _ = TRACER.set(tracer);
}

/// A span that others can follow from. As text, it is a W3C `traceparent`.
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
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)? as u64, hex(2)?);
        (version != 0xFF && trace != 0 && span != 0).then(|| Self {
            trace: trace.to_be_bytes(),
            span: span.to_be_bytes(),
            sampled: flags & 1 == 1,
        })
    }

    /// Of the innermost [`Span::around`].
    pub fn current() -> Option<Self> {
        CURRENT.try_with(|current| *current).ok().flatten()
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

/// Ends when it is dropped.
pub struct Span(Option<Box<opentelemetry_sdk::trace::Span>>);

impl Span {
    /// For a request, at which the sampler decides. `caller` is the client's own span.
    pub fn root<N: Into<Cow<'static, str>>>(name: impl FnOnce() -> N, caller: Option<TraceParent>) -> Self {
        Self::start(|| SpanBuilder::from_name(name()).with_kind(SpanKind::Server), caller)
    }

    pub fn child(name: &'static str, parent: Option<TraceParent>) -> Self {
        Self::shared(name, parent)
    }

    /// For work that is done for many at once. It goes on in the trace of the first, and links to the others.
    pub fn shared(name: &'static str, parents: impl IntoIterator<Item = TraceParent>) -> Self {
        let mut parents = parents.into_iter();
        let Some(first) = parents.next() else { return Self(None) };
        let links = parents.map(|parent| Link::with_context(parent.context()));
        Self::start(|| SpanBuilder::from_name(name).with_links(links.collect()), Some(first))
    }

    fn start(builder: impl FnOnce() -> SpanBuilder, parent: Option<TraceParent>) -> Self {
        let Some(tracer) = TRACER.get() else { return Self(None) };
        let context = parent
            .map_or_else(Context::new, |parent| Context::new().with_remote_span_context(parent.context()));
        let span = builder().start_with_context(tracer, &context);
        Self(span.is_recording().then(|| Box::new(span)))
    }

    /// `None` unless it is sampled.
    pub fn id(&self) -> Option<TraceParent> {
        let context = self.0.as_ref()?.span_context();
        Some(TraceParent {
            trace: context.trace_id().to_bytes(),
            span: context.span_id().to_bytes(),
            sampled: true,
        })
    }

    pub fn set(&mut self, name: &'static str, value: impl Into<opentelemetry::Value>) {
        if let Some(span) = &mut self.0 {
            span.set_attribute(KeyValue::new(name, value));
        }
    }

    /// With no description, since a cause can quote anything.
    pub fn fail_if(&mut self, failed: bool) {
        if let Some(span) = self.0.as_mut().filter(|_| failed) {
            span.set_status(Status::error(""));
        }
    }

    /// Runs `work` with this as the current span.
    pub fn around<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.id(), work)
    }

    pub fn around_call<T>(&self, call: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self.id(), call)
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
