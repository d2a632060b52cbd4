//! Handlers for the calling user's devices, blocks and contacts.

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode};

use super::shared::{Paging, no_content};
use crate::{
    gateway::http::extract::{Anyone, Path, Query, SomeUser},
    membership::{Block, Blocks, Contact, ContactQuery, Contacts},
    model::{DeviceId, Page, Result, UserId},
    push::{DeviceRemover, DeviceReports, OwnDevice},
};

/// The calling user's devices.
#[utoipa::path(get, path = "/v1/devices", params(Paging), responses((status = 200, body = Page<OwnDevice>)))]
pub async fn list_own_devices(
    State(devices): State<Arc<DeviceReports>>,
    SomeUser(user): SomeUser,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<OwnDevice>>> {
    Ok(Json(devices.list(user.key, paging.cursor.as_ref(), paging.limit).await?.map(OwnDevice::from)))
}

/// Forget a device, and close its socket with 4409.
#[utoipa::path(delete, path = "/v1/devices/{id}", params(("id" = DeviceId, Path)), responses((status = 204)))]
pub async fn remove_device(
    State(remover): State<Arc<DeviceRemover>>,
    SomeUser(user): SomeUser,
    Path(device): Path<DeviceId>,
) -> Result<StatusCode> {
    remover.remove(user.key, &device).await.map(no_content)
}

/// The users whom the caller has blocked.
#[utoipa::path(get, path = "/v1/blocks", params(Paging), responses((status = 200, body = Page<Block>)))]
pub async fn list_blocks(
    State(blocks): State<Arc<Blocks>>,
    SomeUser(user): SomeUser,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Block>>> {
    blocks.list(&user, paging.cursor.as_ref(), paging.limit).await.map(Json)
}

/// Stop direct messages to and from a user.
#[utoipa::path(put, path = "/v1/blocks/{user}", params(("user" = UserId, Path)), responses((status = 204)))]
pub async fn block_user(
    State(blocks): State<Arc<Blocks>>,
    SomeUser(user): SomeUser,
    Path(other): Path<UserId>,
) -> Result<StatusCode> {
    blocks.set(&user, other, true).await.map(no_content)
}

/// Lift the caller's block of a user.
#[utoipa::path(delete, path = "/v1/blocks/{user}", params(("user" = UserId, Path)), responses((status = 204)))]
pub async fn unblock_user(
    State(blocks): State<Arc<Blocks>>,
    SomeUser(user): SomeUser,
    Path(other): Path<UserId>,
) -> Result<StatusCode> {
    blocks.set(&user, other, false).await.map(no_content)
}

/// The caller's contacts, and the requests that wait for an answer.
#[utoipa::path(
    get, path = "/v1/contacts", params(ContactQuery),
    responses((status = 200, body = Page<Contact>))
)]
pub async fn list_contacts(
    State(contacts): State<Arc<Contacts>>,
    SomeUser(user): SomeUser,
    Query(query): Query<ContactQuery>,
) -> Result<Json<Page<Contact>>> {
    contacts.list(&user, query).await.map(Json)
}

/// Ask a user to be a contact, or accept if they have asked.
#[utoipa::path(
    put, path = "/v1/contacts/{user}", params(("user" = UserId, Path)),
    responses((status = 204))
)]
pub async fn add_contact(
    State(contacts): State<Arc<Contacts>>,
    SomeUser(user): SomeUser,
    Anyone(caller): Anyone,
    Path(other): Path<UserId>,
) -> Result<StatusCode> {
    contacts.add(&caller, &user, other).await.map(no_content)
}

/// Withdraw or decline a request, or end a contact for both users.
#[utoipa::path(
    delete, path = "/v1/contacts/{user}", params(("user" = UserId, Path)),
    responses((status = 204))
)]
pub async fn remove_contact(
    State(contacts): State<Arc<Contacts>>,
    SomeUser(user): SomeUser,
    Anyone(caller): Anyone,
    Path(other): Path<UserId>,
) -> Result<StatusCode> {
    contacts.remove(&caller, &user, other).await.map(no_content)
}
