use axum::{Json, extract::State, http::StatusCode};

use crate::{
    gateway::{Shared, address::ClientAddress, budget::Holder, extract::JsonBody},
    identity::{Credentials, Login, RefreshToken},
    model::Result,
};

/// Make an account, with a user of its own, and log in. Like the next three, it needs `accounts.enabled`.
#[utoipa::path(post, path = "/v1/auth/register", security(()), request_body = Credentials, responses((status = 200, body = Login)))]
pub async fn register(
    State(gateway): State<Shared>,
    ClientAddress(from): ClientAddress,
    JsonBody(given): JsonBody<Credentials>,
) -> Result<Json<Login>> {
    let login = gateway.accounts.register(given, from).await?;
    gateway.membership.welcome(&login.user).await;
    Ok(Json(login))
}

/// Log in on one more device.
#[utoipa::path(post, path = "/v1/auth/login", security(()), request_body = Credentials, responses((status = 200, body = Login)))]
pub async fn log_in(
    State(gateway): State<Shared>,
    ClientAddress(from): ClientAddress,
    JsonBody(given): JsonBody<Credentials>,
) -> Result<Json<Login>> {
    gateway.accounts.log_in(given, from).await.map(Json)
}

/// Trade a refresh token for a new one and a new token.
#[utoipa::path(post, path = "/v1/auth/refresh", security(()), request_body = RefreshToken, responses((status = 200, body = Login)))]
pub async fn refresh(
    State(gateway): State<Shared>,
    ClientAddress(from): ClientAddress,
    JsonBody(given): JsonBody<RefreshToken>,
) -> Result<Json<Login>> {
    let user = gateway.reads.in_turn(Holder::address(from).key(), gateway.accounts.owner(&given)).await?;
    user.as_ref().map(|user| gateway.writes.spend(user.key.0, 1)).transpose()?;
    gateway.accounts.refresh(user, given).await.map(Json)
}

/// End the login that this refresh token belongs to.
#[utoipa::path(post, path = "/v1/auth/logout", security(()), request_body = RefreshToken, responses((status = 204)))]
pub async fn log_out(
    State(gateway): State<Shared>,
    ClientAddress(from): ClientAddress,
    JsonBody(given): JsonBody<RefreshToken>,
) -> Result<StatusCode> {
    if gateway.reads.in_turn(Holder::address(from).key(), gateway.accounts.owner(&given)).await?.is_some() {
        gateway.accounts.log_out(given).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
