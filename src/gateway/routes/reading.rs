use axum::{Json, extract::State, http::StatusCode};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{Paging, no_content};
use crate::{
    gateway::{
        Shared,
        extract::{Anyone, JsonBody, Path, Query, SomeUser},
    },
    membership::{Hide, Me, Personal, ReadMark, SettingsUpdate, UnreadTotals},
    model::{Caller, ConversationId, Error, Page, Result, Seq},
    push::Receipt,
};

/// The calling user's unread counts, over the conversations that they have not muted.
#[utoipa::path(get, path = "/v1/me/unread", responses((status = 200, body = UnreadTotals)))]
pub async fn get_unread(
    State(gateway): State<Shared>,
    SomeUser(user): SomeUser,
) -> Result<Json<UnreadTotals>> {
    gateway.membership.unread_totals(&user).await.map(Json)
}

/// Move the calling user's read mark forwards, on all their devices.
#[utoipa::path(
    put, path = "/v1/conversations/{c}/read", request_body = ReadMark,
    params(("c" = ConversationId, Path)), responses((status = 204))
)]
pub async fn mark_read(
    State(gateway): State<Shared>,
    SomeUser(user): SomeUser,
    Path(id): Path<ConversationId>,
    JsonBody(mark): JsonBody<ReadMark>,
) -> Result<StatusCode> {
    let seq = mark.seq;
    if gateway.membership.change_own(user.clone(), &id, &Personal::Read(mark)).await? {
        gateway.push.signal_read(user, &id, seq).await;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// To whom a message has been delivered, and who has read it.
#[utoipa::path(
    get, path = "/v1/conversations/{c}/messages/{seq}/receipts",
    params(("c" = ConversationId, Path), ("seq" = Seq, Path), Paging),
    responses((status = 200, body = Page<Receipt>))
)]
pub async fn list_receipts(
    State(gateway): State<Shared>,
    Anyone(caller): Anyone,
    Path((id, seq)): Path<(ConversationId, Seq)>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Receipt>>> {
    let readers = gateway.messages.readers(&caller, &id, seq, paging.cursor.as_ref(), paging.limit).await?;
    gateway.push.receipts(readers).await.map(Json)
}

/// Change the calling user's own settings or draft.
#[utoipa::path(
    patch, path = "/v1/conversations/{c}/settings", request_body = SettingsUpdate,
    params(("c" = ConversationId, Path)), responses((status = 200, body = Me))
)]
pub async fn update_settings(
    State(gateway): State<Shared>,
    SomeUser(user): SomeUser,
    Path(id): Path<ConversationId>,
    JsonBody(update): JsonBody<SettingsUpdate>,
) -> Result<Json<Me>> {
    gateway.membership.change_own(user.clone(), &id, &Personal::Settings(update)).await?;
    gateway.membership.view(&Caller::User(user), &id).await?.me.map(Json).ok_or(Error::ConversationNotFound)
}

/// Hide messages, for the calling user only and for good.
#[utoipa::path(
    post, path = "/v1/conversations/{c}/hide", request_body = Hide,
    params(("c" = ConversationId, Path)), responses((status = 204))
)]
pub async fn hide_messages(
    State(gateway): State<Shared>,
    SomeUser(user): SomeUser,
    Path(id): Path<ConversationId>,
    JsonBody(hide): JsonBody<Hide>,
) -> Result<StatusCode> {
    gateway.membership.change_own(user, &id, &Personal::Hide(hide)).await.map(no_content)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Clear {}

/// Hide every message so far, for the calling user only.
#[utoipa::path(
    post, path = "/v1/conversations/{c}/clear", request_body = Clear,
    params(("c" = ConversationId, Path)), responses((status = 204))
)]
pub async fn clear_history(
    State(gateway): State<Shared>,
    SomeUser(user): SomeUser,
    Path(id): Path<ConversationId>,
    JsonBody(Clear {}): JsonBody<Clear>,
) -> Result<StatusCode> {
    gateway.membership.change_own(user, &id, &Personal::Clear).await.map(no_content)
}
