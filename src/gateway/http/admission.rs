//! Middleware that admits requests: rate limiting, and then fair queueing of reads. It also
//! decides what happens to a request whose client disconnects.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    body::HttpBody,
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    gateway::{
        lifecycle::Lifecycle,
        limits::{Abandonable, Capacity, RateLimits, ReadQueue},
        problem,
    },
    messages::Streamer,
    model::{Caller, Result},
    platform::for_client,
};

/// A read costs one extra rate limit token for each this many bytes of its response.
const BYTES_PER_TOKEN: u64 = 64 << 10;
/// Delays the refusal of a read. A client that retries in a tight loop would otherwise keep a core busy.
const REFUSAL_PAUSE: Duration = Duration::from_millis(25);

pub async fn limit_rate(
    State(rates): State<Arc<RateLimits>>,
    State(capacity): State<Arc<Capacity>>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let Some(user) = caller.payer() else { return Ok(next.run(request).await) };
    if !request.method().is_safe() {
        rates.writes.spend(user.0, 1)?;
        return Ok(next.run(request).await);
    }
    if let Err(refusal) = rates.reads.rate.spend(user.0, 1).and_then(|()| capacity.check_room(user)) {
        sleep(REFUSAL_PAUSE).await;
        return Err(refusal);
    }
    let response = next.run(request).await;
    if let cost @ 1.. = response.body().size_hint().lower() / BYTES_PER_TOKEN {
        rates.reads.rate.charge(user.0, cost as usize);
    }
    Ok(response)
}

/// Replaces [`limit_rate`] for appends, which come at a model's speed and must not use up their author's other writes.
pub async fn limit_appends(
    State(streamer): State<Arc<Streamer>>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response> {
    caller.payer().map_or(Ok(()), |user| streamer.rate.spend(user.0, 1))?;
    Ok(next.run(request).await)
}

/// A request extension whose token is cancelled when the client disconnects.
#[derive(Clone)]
pub struct Abandoned(pub CancellationToken);

/// Replaces [`queue_reads`] for long polls. A long poll must not hold a permit while it waits, so it takes its own for
/// each query.
pub async fn mark_as_client_read(mut request: Request, next: Next) -> Response {
    Abandonable::new(|abandoned| {
        request.extensions_mut().insert(Abandoned(abandoned.clone()));
        for_client(abandoned, next.run(request))
    })
    .await
}

pub async fn queue_reads(
    State(capacity): State<Arc<Capacity>>,
    State(rates): State<Arc<RateLimits>>,
    Extension(queue): Extension<ReadQueue>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response> {
    if !request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    Abandonable::new(|abandoned| async move {
        let Some(user) = caller.payer() else { return Ok(for_client(abandoned, next.run(request)).await) };
        let read = async {
            // Check again, because the user's other reads may have buffered responses while this one was queued.
            capacity.check_room(user)?;
            Ok(next.run(request).await)
        };
        rates.reads.in_turn_until(queue, user.0, abandoned, read).await
    })
    .await
}

/// Runs each write in its own task, so that a disconnect cannot cancel it. If a write were cancelled after its commit,
/// its jobs would wait until their lease expired. Reads stay cancellable, which is how an abandoned long poll ends.
pub async fn detach_writes(
    State(lifecycle): State<Arc<Lifecycle>>,
    request: Request,
    next: Next,
) -> Response {
    if request.method().is_safe() {
        return next.run(request).await;
    }
    lifecycle
        .connections
        .spawn(next.run(request))
        .await
        .unwrap_or_else(|panic| problem::panicked(Box::new(panic)))
}
