//! The layers in front of the routes that need a caller: who it is, whether they are within their rate, and when
//! their read gets its turn. They run in that order.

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

use super::extract::bearer;
use crate::{
    gateway::{
        connection::Connection,
        lifecycle::Lifecycle,
        limits::{Abandonable, Capacity, Holder, RateLimits, ReadQueue},
        problem,
    },
    identity::Identity,
    model::{Caller, Result},
    platform::for_client,
};

/// A read costs one more token for each so many bytes of its answer.
const BYTES_PER_TOKEN: u64 = 64 << 10;
/// A client that repeats a refused read at once would otherwise keep a core busy with refusals.
const REFUSAL_PAUSE: Duration = Duration::from_millis(25);

pub async fn identify(
    State(identity): State<Arc<Identity>>,
    Extension(connection): Extension<Arc<Connection>>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let caller = identity.authenticate(bearer(request.headers())?).await?;
    connection.serve(Holder::caller(&caller));
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

pub async fn limit_rate(
    State(rates): State<Arc<RateLimits>>,
    State(capacity): State<Arc<Capacity>>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let Some(user) = caller.user().map(|user| user.key) else { return Ok(next.run(request).await) };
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

/// Cancelled when the client has gone.
#[derive(Clone)]
pub struct Abandoned(pub CancellationToken);

/// For a long poll, which must not keep a turn while it waits, and so takes one for each look by itself.
pub async fn mark_as_client_read(mut request: Request, next: Next) -> Response {
    Abandonable::new(|abandoned| {
        request.extensions_mut().insert(Abandoned(abandoned.clone()));
        for_client(abandoned, next.run(request))
    })
    .await
}

pub async fn take_turns(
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
        let Some(user) = caller.user() else { return Ok(for_client(abandoned, next.run(request)).await) };
        let read = async {
            // Again, since the user's other reads have been answered while this one waited.
            capacity.check_room(user.key)?;
            Ok(next.run(request).await)
        };
        rates.reads.in_turn_until(queue, user.key.0, abandoned, read).await
    })
    .await
}

/// A client that goes away cancels its read, which frees a long poll. A write runs on in a task of its own:
/// cut short after its commit, it would leave its jobs to wait out their lease.
pub async fn see_writes_through(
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
