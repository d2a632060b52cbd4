use axum::{Json, extract::State, http::StatusCode};

use super::{Paging, no_content};
use crate::{
    gateway::{
        Shared,
        extract::{Path, Query, SomeUser},
    },
    membership::Block,
    model::{DeviceId, Page, Result, UserId},
    push::OwnDevice,
};

/// The calling user's devices.
#[utoipa::path(get, path = "/v1/devices", params(Paging), responses((status = 200, body = Page<OwnDevice>)))]
pub async fn list_own_devices(
    State(gateway): State<Shared>,
    SomeUser(user): SomeUser,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<OwnDevice>>> {
    Ok(Json(gateway.push.devices(user.key, paging.cursor.as_ref(), paging.limit).await?.map(OwnDevice::from)))
}

/// Forget a device, and close its socket with 4409.
#[utoipa::path(delete, path = "/v1/devices/{id}", params(("id" = DeviceId, Path)), responses((status = 204)))]
pub async fn remove_device(
    State(gateway): State<Shared>,
    SomeUser(user): SomeUser,
    Path(device): Path<DeviceId>,
) -> Result<StatusCode> {
    gateway.push.remove_device(user.key, &device).await.map(no_content)
}

/// The users whom the caller has blocked.
#[utoipa::path(get, path = "/v1/blocks", params(Paging), responses((status = 200, body = Page<Block>)))]
pub async fn list_blocks(
    State(gateway): State<Shared>,
    SomeUser(user): SomeUser,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Block>>> {
    gateway.membership.blocks(&user, paging.cursor.as_ref(), paging.limit).await.map(Json)
}

/// Stop direct messages to and from a user.
#[utoipa::path(put, path = "/v1/blocks/{user}", params(("user" = UserId, Path)), responses((status = 204)))]
pub async fn block_user(
    State(gateway): State<Shared>,
    SomeUser(user): SomeUser,
    Path(other): Path<UserId>,
) -> Result<StatusCode> {
    gateway.membership.set_blocked(&user, other, true).await.map(no_content)
}

/// Lift the caller's block of a user.
#[utoipa::path(delete, path = "/v1/blocks/{user}", params(("user" = UserId, Path)), responses((status = 204)))]
pub async fn unblock_user(
    State(gateway): State<Shared>,
    SomeUser(user): SomeUser,
    Path(other): Path<UserId>,
) -> Result<StatusCode> {
    gateway.membership.set_blocked(&user, other, false).await.map(no_content)
}
