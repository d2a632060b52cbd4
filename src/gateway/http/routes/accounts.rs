//! Handlers for built-in accounts: register, log in, refresh and log out.

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode};

use crate::{
    gateway::{
        http::{address::ClientAddress, extract::JsonBody},
        limits::{Holder, RateLimits},
    },
    identity::{Accounts, Credentials, Login, RefreshToken},
    membership::Lobby,
    model::Result,
};

/// Make an account, with a user of its own, and log in. Like the next three, it needs `accounts.enabled`.
#[utoipa::path(post, path = "/v1/auth/register", security(()), request_body = Credentials, responses((status = 200, body = Login)))]
pub async fn register(
    State(accounts): State<Arc<Accounts>>,
    State(lobby): State<Arc<Lobby>>,
    ClientAddress(from): ClientAddress,
    JsonBody(given): JsonBody<Credentials>,
) -> Result<Json<Login>> {
    let login = accounts.register(given, from).await?;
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
