//! Times each request, and gives it a trace id that its span, its log lines and its error response share.

use std::sync::Arc;

use axum::{
    extract::{MatchedPath, Request},
    middleware::Next,
    response::Response,
};
use tokio::time::Instant;
use tracing::Instrument;

use crate::telemetry::{TraceId, TraceParent, fail_if, metric, root_span};

/// Other methods are labelled `other`, so that a client cannot create new metric labels.
const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

tokio::task_local! {
    static TRACE_ID: TraceId;
}

/// The trace id of the request being handled.
pub fn current() -> TraceId {
    TRACE_ID.try_with(|id| *id).unwrap_or_else(|_| TraceId::generate())
}

pub async fn traced(request: Request, next: Next) -> Response {
    let given = request.headers().get("traceparent").and_then(|header| header.to_str().ok());
    let caller = given.and_then(TraceParent::parse);
    // Use the route template, because the actual path contains the app's ids.
    let route: Arc<str> =
        request.extensions().get::<MatchedPath>().map_or("none", MatchedPath::as_str).into();
    let method = METHODS.into_iter().find(|method| request.method() == *method).unwrap_or("other");
    let span = root_span!(
        "request",
        caller,
        otel.name = %format_args!("{method} {route}"),
        http.request.method = method,
        http.route = &*route,
        http.response.status_code = tracing::field::Empty
    );
    let trace_id = TraceParent::of(&span).or(caller).map_or_else(TraceId::generate, TraceParent::trace_id);
    // The span is at error level, so that every line that is logged has its context, whatever the log level.
    let logged = tracing::error_span!("request", %trace_id, method, route = &*route);
    let handle = async {
        let started = Instant::now();
        let response = next.run(request).instrument(span.clone()).await;
        let status = response.status().as_u16();
        let took = started.elapsed();
        tracing::debug!(status, millis = took.as_millis() as u64, "answered");
        span.record("http.response.status_code", i64::from(status));
        fail_if(&span, status >= 500);
        let class = ["1xx", "2xx", "3xx", "4xx"].get(usize::from(status / 100 - 1)).unwrap_or(&"5xx");
        let labels: [opentelemetry::Value; 3] = [route.into(), method.into(), (*class).into()];
        metric::HTTP_TIME.record_in(labels, took.as_secs_f64());
        response
    };
    TRACE_ID.scope(trace_id, handle.instrument(logged)).await
}
