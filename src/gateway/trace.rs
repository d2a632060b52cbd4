//! Gives each request a trace id, which its log lines and its error share.

use axum::{
    extract::{MatchedPath, Request},
    middleware::Next,
    response::Response,
};
use tokio::time::Instant;
use tracing::Instrument;

use crate::telemetry::TraceId;

tokio::task_local! {
    static TRACE_ID: TraceId;
}

/// The id of the request being handled.
pub(super) fn current() -> TraceId {
    TRACE_ID.try_with(|id| *id).unwrap_or_else(|_| TraceId::generate())
}

pub(super) async fn traced(request: Request, next: Next) -> Response {
    let given = request.headers().get("traceparent").and_then(|header| header.to_str().ok());
    let trace_id = given.and_then(TraceId::from_traceparent).unwrap_or_else(TraceId::generate);
    // The route's template, not the path: a path holds the app's ids.
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    // At the level of errors, so that no log level keeps a line and drops its context.
    let span = tracing::error_span!("request", %trace_id, method = %request.method(), route);
    let handle = async {
        let started = Instant::now();
        let response = next.run(request).await;
        tracing::debug!(
            status = response.status().as_u16(),
            millis = started.elapsed().as_millis() as u64,
            "answered"
        );
        response
    };
    TRACE_ID.scope(trace_id, handle.instrument(span)).await
}
