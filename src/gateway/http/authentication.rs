//! Middleware that finds out who is calling: a user with a token, the system with an API key, or the system as a user.

use std::sync::Arc;

use axum::{
    RequestPartsExt,
    extract::{MatchedPath, RawPathParams, Request, State},
    http::{HeaderMap, request::Parts},
    middleware::Next,
    response::Response,
};
use percent_encoding::percent_decode;

use super::{extract::bearer, state::RouterState};
use crate::{
    actions::KeyUse,
    config::Scope,
    gateway::{connection::Connection, limits::Holder, trace},
    identity::ApiKey,
    model::{ActionKind, Caller, Error, Reason, Result, UserId},
    telemetry::metric,
};

const USER_HEADER: &str = "tidings-user";

/// Adds the [`Caller`] to the request's extensions, with the `TokenStamp` of a user's token or the [`KeyUse`] of the
/// system.
pub async fn identify(State(state): State<RouterState>, request: Request, next: Next) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    // The futures that may read the database are boxed, since this one is copied at each layer of every request.
    let caller = match state.0.api_keys.find(bearer(&parts.headers)?) {
        Some(key) => by_key(&state, key, &mut parts).await?,
        None => {
            let signed_in = Box::pin(state.0.identity.sign_in(bearer(&parts.headers)?)).await?;
            if parts.headers.contains_key(USER_HEADER) {
                return Err(Error::Forbidden(Reason::Role, "only an API key may send `Tidings-User`"));
            }
            parts.extensions.insert(signed_in.pass);
            Caller::User(signed_in.user)
        }
    };
    Connection::of(&parts).serve(Holder::caller(&caller));
    parts.extensions.insert(caller);
    Ok(next.run(Request::from_parts(parts, body)).await)
}

/// Like [`identify`], for a route that anyone may call. Any bearer token but an API key is ignored.
pub async fn identify_keys(state: State<RouterState>, request: Request, next: Next) -> Result<Response> {
    match bearer(request.headers()).ok().and_then(|bearer| state.0.0.api_keys.find(bearer)) {
        Some(_) => identify(state, request, next).await,
        None => Ok(next.run(request).await),
    }
}

async fn by_key(state: &RouterState, key: &ApiKey, parts: &mut Parts) -> Result<Caller> {
    metric::KEY_REQUESTS.add_to([Arc::clone(&key.name)], 1);
    check_scope(key.scope, parts)?;
    let key_use = KeyUse { key_name: key.name.clone(), trace_id: trace::current() };
    let Some(id) = named_user(&parts.headers)? else {
        parts.extensions.insert(key_use);
        return Ok(Caller::System);
    };
    Box::pin(act_as(state, key_use, id, parts)).await
}

async fn act_as(state: &RouterState, key_use: KeyUse, id: UserId, parts: &mut Parts) -> Result<Caller> {
    let user = state.0.identity.act_as(id).await?;
    let parameters = parts.extract::<RawPathParams>().await.ok();
    let conversation =
        parameters.iter().flatten().find(|(name, _)| *name == "c").and_then(|(_, id)| id.parse().ok());
    let route =
        format!("{} {}", parts.method, parts.extensions.get::<MatchedPath>().map_or("", MatchedPath::as_str));
    let action =
        key_use.action(ActionKind::ActAsUser).on_user(&user.id).in_conversation(conversation).by_route(route);
    state.0.actions.commit(action).await?;
    Ok(Caller::ActingAs(user))
}

fn check_scope(scope: Scope, request: &Parts) -> Result<()> {
    match scope {
        Scope::Read if !request.method.is_safe() => {
            Err(Error::Forbidden(Reason::Scope, "this key has the scope `read`, which allows only GET"))
        }
        Scope::Backend if !request.uri.path().starts_with("/v1/") => {
            Err(Error::Forbidden(Reason::Scope, "this key has the scope `backend`, which allows only /v1"))
        }
        _ => Ok(()),
    }
}

/// A header that is empty or repeated is refused, since ignoring it would run the request with the system's rights.
fn named_user(headers: &HeaderMap) -> Result<Option<UserId>> {
    let invalid = |problem: &dyn std::fmt::Display| Error::invalid(format!("Tidings-User: {problem}"));
    let mut values = headers.get_all(USER_HEADER).into_iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.next().is_some() {
        return Err(invalid(&"give it only once"));
    }
    let id = percent_decode(value.as_bytes())
        .decode_utf8()
        .map_err(|_| invalid(&"expected percent-encoded UTF-8"))?;
    id.parse().map(Some).map_err(|problem| invalid(&problem))
}
