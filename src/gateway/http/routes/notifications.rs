//! Handlers for push tokens and notification preferences, and for an operator's test notification.

use std::sync::Arc;

use axum::{Extension, Json, extract::State, http::StatusCode};

use super::shared::no_content;
use crate::{
    gateway::http::extract::{JsonBody, Path, SomeUser, System},
    identity::{Identity, TokenStamp},
    model::{Caller, DeviceId, Page, Result, UserId},
    notifications::{
        PreferenceStore, Preferences, PreferencesUpdate, Registrar, Registration, TestResult, Tester,
    },
};

/// Give a device a push token, in place of any that it has. Do so at each launch. The device need not have connected.
#[utoipa::path(
    put, path = "/v1/devices/{id}/push", params(("id" = DeviceId, Path)), request_body = Registration,
    responses((status = 204))
)]
pub async fn register_push(
    State(registrar): State<Arc<Registrar>>,
    SomeUser(user): SomeUser,
    stamp: Option<Extension<TokenStamp>>,
    Path(device): Path<DeviceId>,
    JsonBody(registration): JsonBody<Registration>,
) -> Result<StatusCode> {
    registrar.register((user.key, &device), stamp.as_deref(), registration).await.map(no_content)
}

/// Delete a device's push token, as when its user signs out.
#[utoipa::path(delete, path = "/v1/devices/{id}/push", params(("id" = DeviceId, Path)), responses((status = 204)))]
pub async fn unregister_push(
    State(registrar): State<Arc<Registrar>>,
    SomeUser(user): SomeUser,
    Path(device): Path<DeviceId>,
) -> Result<StatusCode> {
    registrar.unregister(user.key, &device).await.map(no_content)
}

/// When and how the calling user wants push notifications.
#[utoipa::path(get, path = "/v1/me/notifications", responses((status = 200, body = Preferences)))]
pub async fn get_notification_preferences(
    State(preferences): State<Arc<PreferenceStore>>,
    SomeUser(user): SomeUser,
) -> Result<Json<Preferences>> {
    preferences.get(user.key).await.map(Json)
}

/// Change when and how the calling user wants push notifications.
#[utoipa::path(
    patch, path = "/v1/me/notifications", request_body = PreferencesUpdate, responses((status = 200, body = Preferences))
)]
pub async fn update_notification_preferences(
    State(preferences): State<Arc<PreferenceStore>>,
    SomeUser(user): SomeUser,
    JsonBody(update): JsonBody<PreferencesUpdate>,
) -> Result<Json<Preferences>> {
    preferences.update(user.key, update).await.map(Json)
}

/// Send a test notification to each of a user's devices that has a push token, and return the providers' answers.
#[utoipa::path(
    post, path = "/admin/v1/users/{id}/notify", params(("id" = UserId, Path)),
    responses((status = 200, body = Page<TestResult>))
)]
pub async fn notify_user(
    State(identity): State<Arc<Identity>>,
    State(tester): State<Arc<Tester>>,
    _: System,
    Path(id): Path<UserId>,
) -> Result<Json<Page<TestResult>>> {
    let user = identity.get(&Caller::System, id).await?;
    Ok(Json(Page { items: tester.notify(user.key).await?, next: None }))
}
