//! Handlers for built-in accounts: register, log in, refresh, log out and change a password.

use std::sync::Arc;

use axum::{Extension, Json, extract::State, http::StatusCode};

use super::shared::no_content;
use crate::{
    gateway::{
        http::{
            address::ClientAddress,
            extract::{Anyone, IfSystem, JsonBody, Path},
        },
        limits::{Holder, RateLimits},
    },
    identity::{Accounts, Credentials, Login, PasswordChange, RefreshToken, TokenStamp},
    membership::Lobby,
    model::{Result, UserId},
};

/// Make an account, with a user of its own, and log in. Like the next three, it needs `accounts.enabled`. While
/// `accounts.registration` is `closed`, it needs an API key.
#[utoipa::path(post, path = "/v1/auth/register", security((), ("bearer" = [])), request_body = Credentials, responses((status = 200, body = Login)))]
pub async fn register(
    State(accounts): State<Arc<Accounts>>,
    State(lobby): State<Arc<Lobby>>,
    IfSystem(key_use): IfSystem,
    ClientAddress(from): ClientAddress,
    JsonBody(given): JsonBody<Credentials>,
) -> Result<Json<Login>> {
    let login = accounts.register(given, from, key_use.as_ref()).await?;
    lobby.welcome(&login.user).await;
    Ok(Json(login))
}

/// Log in on one more device.
#[utoipa::path(post, path = "/v1/auth/login", security(()), request_body = Credentials, responses((status = 200, body = Login)))]
pub async fn log_in(
    State(accounts): State<Arc<Accounts>>,
    ClientAddress(from): ClientAddress,
    JsonBody(given): JsonBody<Credentials>,
) -> Result<Json<Login>> {
    accounts.log_in(given, from).await.map(Json)
}

/// Trade a refresh token for a new one and a new token.
#[utoipa::path(post, path = "/v1/auth/refresh", security(()), request_body = RefreshToken, responses((status = 200, body = Login)))]
pub async fn refresh(
    State(rates): State<Arc<RateLimits>>,
    State(accounts): State<Arc<Accounts>>,
    ClientAddress(from): ClientAddress,
    JsonBody(given): JsonBody<RefreshToken>,
) -> Result<Json<Login>> {
    let user = rates.reads.with_permit(Holder::address(from).key(), accounts.owner(&given)).await?;
    user.as_ref().map(|user| rates.writes.spend(user.key.0, 1)).transpose()?;
    accounts.refresh(user, given).await.map(Json)
}

/// End the login that this refresh token belongs to.
#[utoipa::path(post, path = "/v1/auth/logout", security(()), request_body = RefreshToken, responses((status = 204)))]
pub async fn log_out(
    State(rates): State<Arc<RateLimits>>,
    State(accounts): State<Arc<Accounts>>,
    ClientAddress(from): ClientAddress,
    JsonBody(given): JsonBody<RefreshToken>,
) -> Result<StatusCode> {
    if rates.reads.with_permit(Holder::address(from).key(), accounts.owner(&given)).await?.is_some() {
        accounts.log_out(given).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Set a password: one's own, or as the system anyone's. It voids the user's tokens, except those of the calling login.
#[utoipa::path(
    put, path = "/v1/users/{id}/password", params(("id" = UserId, Path)), request_body = PasswordChange,
    responses((status = 204))
)]
pub async fn change_password(
    State(accounts): State<Arc<Accounts>>,
    Anyone(caller): Anyone,
    IfSystem(key_use): IfSystem,
    token: Option<Extension<TokenStamp>>,
    ClientAddress(from): ClientAddress,
    Path(id): Path<UserId>,
    JsonBody(change): JsonBody<PasswordChange>,
) -> Result<StatusCode> {
    let by = (&caller, token.as_deref(), key_use.as_ref());
    accounts.change_password(by, from, id, change).await.map(no_content)
}
