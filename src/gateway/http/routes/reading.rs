//! Handlers for receipts and for a member's own state: read marks, unread counts, settings and hidden messages.

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode};
use serde::Deserialize;
use utoipa::ToSchema;

use super::shared::{Paging, no_content};
use crate::{
    gateway::http::extract::{Anyone, JsonBody, Path, Query, SomeUser},
    inbox::{Hide, Inbox, Me, OwnChange, OwnChanges, ReadMark, ReadMarks, SettingsUpdate, UnreadTotals},
    model::{ConversationId, Page, Result, Seq},
    push::{Receipt, Receipts},
};

/// The calling user's unread counts, over the conversations that they have not muted.
#[utoipa::path(get, path = "/v1/me/unread", responses((status = 200, body = UnreadTotals)))]
pub async fn get_unread(
    State(inbox): State<Arc<Inbox>>,
    SomeUser(user): SomeUser,
) -> Result<Json<UnreadTotals>> {
    inbox.unread_totals(&user).await.map(Json)
}

/// Move the calling user's read mark forwards, on all their devices.
#[utoipa::path(
    put, path = "/v1/conversations/{c}/read", request_body = ReadMark,
    params(("c" = ConversationId, Path)), responses((status = 204))
)]
pub async fn mark_read(
    State(marks): State<Arc<ReadMarks>>,
    _: SomeUser,
    Anyone(caller): Anyone,
    Path(id): Path<ConversationId>,
    JsonBody(mark): JsonBody<ReadMark>,
) -> Result<StatusCode> {
    marks.submit(caller, id, mark)?.await.map(no_content)
}

/// To whom a message has been delivered, and who has read it.
#[utoipa::path(
    get, path = "/v1/conversations/{c}/messages/{seq}/receipts",
    params(("c" = ConversationId, Path), ("seq" = Seq, Path), Paging),
    responses((status = 200, body = Page<Receipt>))
)]
pub async fn list_receipts(
    State(receipts): State<Arc<Receipts>>,
    Anyone(caller): Anyone,
    Path((id, seq)): Path<(ConversationId, Seq)>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Receipt>>> {
    receipts.list(&caller, &id, seq, paging.cursor.as_ref(), paging.limit).await.map(Json)
}

/// Change the calling user's own settings or draft.
#[utoipa::path(
    patch, path = "/v1/conversations/{c}/settings", request_body = SettingsUpdate,
    params(("c" = ConversationId, Path)), responses((status = 200, body = Me))
)]
pub async fn update_settings(
    State(own_changes): State<Arc<OwnChanges>>,
    SomeUser(user): SomeUser,
    Path(id): Path<ConversationId>,
    JsonBody(update): JsonBody<SettingsUpdate>,
) -> Result<Json<Me>> {
    own_changes.update_settings(user, &id, update).await.map(Json)
}

/// Hide messages, for the calling user only and for good.
#[utoipa::path(
    post, path = "/v1/conversations/{c}/hide", request_body = Hide,
    params(("c" = ConversationId, Path)), responses((status = 204))
)]
pub async fn hide_messages(
    State(own_changes): State<Arc<OwnChanges>>,
    SomeUser(user): SomeUser,
    Path(id): Path<ConversationId>,
    JsonBody(hide): JsonBody<Hide>,
) -> Result<StatusCode> {
    own_changes.change(user, &id, &OwnChange::Hide(hide)).await.map(no_content)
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
    State(own_changes): State<Arc<OwnChanges>>,
    SomeUser(user): SomeUser,
    Path(id): Path<ConversationId>,
    JsonBody(Clear {}): JsonBody<Clear>,
) -> Result<StatusCode> {
    own_changes.change(user, &id, &OwnChange::Clear).await.map(no_content)
}
