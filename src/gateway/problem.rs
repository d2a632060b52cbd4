//! Maps each error to an HTTP status and an error code, and logs it. No other place does either.

use std::{any::Any, sync::LazyLock};

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::trace;
use crate::{
    config::Count,
    model::{Error, Reason},
    platform::RateLimit,
    telemetry::TraceId,
};

/// `detail` is truncated to this size, because it can quote a long request.
const DETAIL_BYTES_MAX: usize = 512;

/// An error, as RFC 9457 has it.
#[derive(Serialize, ToSchema)]
pub struct Problem {
    status: u16,
    title: &'static str,
    #[serde(flatten)]
    pub refusal: Refusal,
}

/// The part of an error that HTTP and the socket have in common.
#[derive(Serialize, ToSchema)]
pub struct Refusal {
    /// Stable: programs should match on this.
    pub code: &'static str,
    detail: String,
    /// With `forbidden`, and with the `rate_limited` of slow mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
    /// Seconds, with `rate_limited` and `unavailable`.
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
    #[schema(value_type = String)]
    trace_id: TraceId,
}

impl Problem {
    pub fn report(error: &Error, trace_id: TraceId) -> Self {
        let (status, code) = classify(error);
        log(status, code, error, trace_id);
        let mut problem = Self::new(status, code, error.to_string(), trace_id);
        match error {
            Error::Forbidden(reason, _) => problem.refusal.reason = Some(*reason),
            Error::Refused(_) => problem.refusal.reason = Some(Reason::Refused),
            Error::RateLimited { retry_after, .. } => {
                problem.refusal.retry_after = Some(retry_after.as_secs() + 1)
            }
            Error::SlowMode(left) => {
                problem.refusal.reason = Some(Reason::SlowMode);
                problem.refusal.retry_after = Some(left.as_secs_f64().ceil() as u64)
            }
            _ => problem.refusal.retry_after = error.is_outage().then_some(1),
        }
        problem
    }

    fn new(status: StatusCode, code: &'static str, mut detail: String, trace_id: TraceId) -> Self {
        detail.truncate(detail.floor_char_boundary(DETAIL_BYTES_MAX));
        let refusal = Refusal { code, detail, reason: None, retry_after: None, trace_id };
        Self { status: status.as_u16(), title: status.canonical_reason().unwrap_or_default(), refusal }
    }
}

/// Logs an error. Logging is rate limited per status, so that neither an outage nor a broken client can flood the log.
fn log(status: StatusCode, code: &str, error: &Error, trace_id: TraceId) {
    static ALLOWANCE: LazyLock<RateLimit> =
        LazyLock::new(|| RateLimit::new(true, Count::new(20), Count::new(200), "too many log lines"));
    match status {
        _ if ALLOWANCE.spend(status.as_u16().into(), 1).is_err() => {
            tracing::debug!(%trace_id, code, "refused")
        }
        StatusCode::INTERNAL_SERVER_ERROR => {
            tracing::error!(%trace_id, code, cause = error.cause(), "failed")
        }
        StatusCode::SERVICE_UNAVAILABLE => tracing::warn!(%trace_id, code, cause = error.cause(), "failed"),
        // The detail stays out of the log, since it can quote the request.
        _ => tracing::info!(%trace_id, code, "refused"),
    }
}

fn classify(error: &Error) -> (StatusCode, &'static str) {
    match error {
        Error::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid_request"),
        Error::Unauthenticated(_) => (StatusCode::UNAUTHORIZED, "unauthenticated"),
        Error::TokenExpired => (StatusCode::UNAUTHORIZED, "token_expired"),
        Error::TokenRevoked => (StatusCode::UNAUTHORIZED, "token_revoked"),
        Error::Forbidden(..) | Error::Refused(_) => (StatusCode::FORBIDDEN, "forbidden"),
        Error::ConversationNotFound => (StatusCode::NOT_FOUND, "conversation_not_found"),
        Error::MessageNotFound => (StatusCode::NOT_FOUND, "message_not_found"),
        Error::UserNotFound(_) => (StatusCode::NOT_FOUND, "user_not_found"),
        Error::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
        Error::IdempotencyConflict => (StatusCode::CONFLICT, "idempotency_conflict"),
        Error::LimitReached(_) => (StatusCode::CONFLICT, "limit_reached"),
        Error::Conflict(_) | Error::JobNotDead(_) | Error::WrongOffset { .. } => {
            (StatusCode::CONFLICT, "conflict")
        }
        Error::CursorExpired(_) => (StatusCode::GONE, "cursor_expired"),
        Error::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
        Error::RateLimited { .. } | Error::SlowMode(_) => (StatusCode::TOO_MANY_REQUESTS, "rate_limited"),
        Error::Store { .. } if !error.is_outage() => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
        Error::Store { .. }
        | Error::ServiceUnavailable { .. }
        | Error::Unavailable(_)
        | Error::OlderReplica(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).expect("it came from a StatusCode");
        let mut response = (status, axum::Json(&self)).into_response();
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if let Some(seconds) = self.refusal.retry_after {
            headers.insert(header::RETRY_AFTER, seconds.into());
        }
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        Problem::report(&self, trace::current()).into_response()
    }
}

pub async fn no_route() -> Problem {
    let detail = "no such route; /openapi.json lists them";
    Problem::new(StatusCode::NOT_FOUND, "not_found", detail.to_owned(), trace::current())
}

pub async fn wrong_method() -> Problem {
    let detail = "this route does not take that method";
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, "invalid_request", detail.to_owned(), trace::current())
}

pub fn past_the_end() -> Problem {
    let detail = "the range starts past the end of the file";
    Problem::new(StatusCode::RANGE_NOT_SATISFIABLE, "invalid_request", detail.to_owned(), trace::current())
}

pub fn panicked(_: Box<dyn Any + Send>) -> Response {
    Error::fault("a handler panicked").into_response()
}
