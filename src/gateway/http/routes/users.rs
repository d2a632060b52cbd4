//! Handlers for users: profiles, tokens, revocation, export and erasure.

use std::{collections::BTreeSet, sync::Arc};

use axum::{
    Json,
    body::Body,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use futures_util::stream;
use serde::Deserialize;
use tokio::sync::mpsc;
use utoipa::{IntoParams, ToSchema};

use super::shared::{Binary, no_content};
use crate::{
    actions::ActionLog,
    admin::Exporter,
    gateway::{
        http::extract::{Anyone, IfSystem, JsonBody, Path, Query, SomeUser, System},
        lifecycle::Lifecycle,
    },
    identity::{Accounts, Identity, IssuedToken, Profile, ProfileUpdate},
    membership::UserVisibility,
    model::{ActionKind, Caller, Cursor, Error, Limit, Page, Result, Tenant, UserId, even_if_empty},
};

/// The calling user.
#[utoipa::path(get, path = "/v1/me", responses((status = 200, body = Profile)))]
pub async fn get_me(
    State(visibility): State<Arc<UserVisibility>>,
    SomeUser(user): SomeUser,
) -> Result<Json<Profile>> {
    visibility.visible_profile(&Caller::User(user.clone()), user.id).await.map(Json)
}

/// A user. Unless users may search for users, a caller sees only those who share a conversation with them.
#[utoipa::path(get, path = "/v1/users/{id}", params(("id" = UserId, Path)), responses((status = 200, body = Profile)))]
pub async fn get_user(
    State(visibility): State<Arc<UserVisibility>>,
    Anyone(caller): Anyone,
    Path(id): Path<UserId>,
) -> Result<Json<Profile>> {
    visibility.visible_profile(&caller, id).await.map(Json)
}

/// Replace a profile: one's own, or as the system anyone's, which creates the user if need be.
#[utoipa::path(
    put, path = "/v1/users/{id}", params(("id" = UserId, Path)), request_body = ProfileUpdate,
    responses((status = 200, body = Profile))
)]
pub async fn put_user(
    State(identity): State<Arc<Identity>>,
    Anyone(caller): Anyone,
    IfSystem(key_use): IfSystem,
    Path(id): Path<UserId>,
    JsonBody(update): JsonBody<ProfileUpdate>,
) -> Result<Json<Profile>> {
    identity.put_profile(&caller, key_use.as_ref(), id, update).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UserQuery {
    /// Repeat it for up to 200 users. Those whom the caller may not see are left out.
    #[serde(default)]
    id: Vec<UserId>,
    /// The start of an id, or of a name in any case.
    #[serde(default, deserialize_with = "even_if_empty")]
    q: Option<String>,
    /// The whole username of a built-in account, in any case. Any user of its tenant may look it up.
    #[serde(default, deserialize_with = "even_if_empty")]
    username: Option<String>,
    /// For the system only, in the list of all users. Empty is for those who have no tenant.
    #[serde(default, deserialize_with = "even_if_empty")]
    #[param(value_type = Option<String>)]
    tenant: Option<Tenant>,
    cursor: Option<Cursor>,
    #[serde(default)]
    limit: Limit,
}

/// Users by id, by search or by username. With none of these, the system gets every user, oldest first.
#[utoipa::path(get, path = "/v1/users", params(UserQuery), responses((status = 200, body = Page<Profile>)))]
pub async fn list_users(
    State(identity): State<Arc<Identity>>,
    State(visibility): State<Arc<UserVisibility>>,
    State(accounts): State<Arc<Accounts>>,
    Anyone(caller): Anyone,
    Query(UserQuery { id, q, username, tenant, cursor, limit }): Query<UserQuery>,
) -> Result<Json<Page<Profile>>> {
    let ids = BTreeSet::from_iter(id);
    let only_page = |items| Page { items, next: None };
    match (ids.len() as i64, q, username, tenant) {
        (0, None, None, tenant) if caller.user().is_none() => {
            identity.all_profiles(tenant, cursor.as_ref(), limit).await
        }
        (0, Some(prefix), None, None) => identity.search(&caller, &prefix, cursor.as_ref(), limit).await,
        (0, None, Some(username), None) => {
            accounts.find_by_username(&caller, &username).await.map(Vec::from_iter).map(only_page)
        }
        (count, ..) if count > Limit::MAX.count() => Err(Error::invalid("id: at most 200 users at a time")),
        (1.., None, None, None) => visibility.visible_profiles(&caller, ids).await.map(only_page),
        _ => Err(Error::invalid(
            "give either `id`, `q` or `username`; only the system may list users, or give `tenant` alone",
        )),
    }
    .map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    /// A day if absent.
    ttl_seconds: Option<u64>,
}

/// Sign a token for a user, creating them if need be. For the system only.
#[utoipa::path(
    post, path = "/v1/users/{id}/tokens", params(("id" = UserId, Path)), request_body = TokenRequest,
    responses((status = 201, body = IssuedToken))
)]
pub async fn issue_token(
    State(identity): State<Arc<Identity>>,
    State(actions): State<Arc<ActionLog>>,
    System(key_use): System,
    Path(id): Path<UserId>,
    JsonBody(request): JsonBody<TokenRequest>,
) -> Result<(StatusCode, Json<IssuedToken>)> {
    let token = identity.issue_token(id.clone(), request.ttl_seconds).await?;
    actions.commit(key_use.action(ActionKind::MintToken).on_user(&id)).await?;
    Ok((StatusCode::CREATED, Json(token)))
}

/// Void every token of a user so far, and close their sockets: one's own, or as the system anyone's.
#[utoipa::path(post, path = "/v1/users/{id}/revoke", params(("id" = UserId, Path)), responses((status = 204)))]
pub async fn revoke_tokens(
    State(identity): State<Arc<Identity>>,
    Anyone(caller): Anyone,
    IfSystem(key_use): IfSystem,
    Path(id): Path<UserId>,
) -> Result<StatusCode> {
    identity.revoke(&caller, key_use.as_ref(), id).await.map(no_content)
}

/// All of a user's data, as JSON Lines. For the system only. If it fails half way, the connection is cut.
#[utoipa::path(
    get, path = "/v1/users/{id}/export", params(("id" = UserId, Path)),
    responses((
        status = 200, description = "One object on each line, as `application/x-ndjson`",
        // Generators do not know the first type, and would drop the response without the second.
        content((inline(Binary) = "application/x-ndjson"), (inline(Binary) = "application/octet-stream")),
    ))
)]
pub async fn export_user(
    State(identity): State<Arc<Identity>>,
    State(lifecycle): State<Arc<Lifecycle>>,
    State(exporter): State<Arc<Exporter>>,
    System(key_use): System,
    Path(id): Path<UserId>,
) -> Result<impl IntoResponse> {
    let user = identity.get(&Caller::System, id).await?;
    exporter.actions.commit(key_use.action(ActionKind::Export).on_user(&user.id)).await?;
    let (pages, mut written) = mpsc::channel(1);
    // The export runs in its own task. If the response drove it, a client that stops reading could leave a query open.
    lifecycle.connections.spawn(async move {
        if let Err(error) = exporter.export(&user, &pages).await {
            tracing::warn!(cause = error.cause(), "an export was cut short");
            let _ = pages.send(Err(error)).await;
        }
    });
    let body = Body::from_stream(stream::poll_fn(move |context| written.poll_recv(context)));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], body))
}

/// Erase a user and all that they wrote. For the system only. It has finished once the user is 404.
#[utoipa::path(delete, path = "/v1/users/{id}", params(("id" = UserId, Path)), responses((status = 202)))]
pub async fn erase_user(
    State(identity): State<Arc<Identity>>,
    System(key_use): System,
    Path(id): Path<UserId>,
) -> Result<StatusCode> {
    identity.begin_erasure(&key_use, id).await.map(|()| StatusCode::ACCEPTED)
}
