//! Handlers for the directory of open conversations, and for invites.

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode};

use super::shared::{Paging, no_content};
use crate::{
    gateway::http::extract::{Anyone, JsonBody, Path, Query, SomeUser},
    inbox::{ConversationView, Inbox},
    membership::{Directory, DirectoryEntry, DirectoryQuery, Invite, InvitePreview, Invites, NewInvite},
    model::{ConversationId, InviteCode, Page, Result},
};

/// The tenant's open conversations, largest first. A page may be short and not the last.
#[utoipa::path(
    get, path = "/v1/directory", params(DirectoryQuery),
    responses((status = 200, body = Page<DirectoryEntry>))
)]
pub async fn list_directory(
    State(directory): State<Arc<Directory>>,
    Anyone(caller): Anyone,
    Query(query): Query<DirectoryQuery>,
) -> Result<Json<Page<DirectoryEntry>>> {
    directory.list(&caller, query).await.map(Json)
}

/// Join an open conversation.
#[utoipa::path(
    post, path = "/v1/conversations/{c}/join", params(("c" = ConversationId, Path)),
    responses((status = 204))
)]
pub async fn join_conversation(
    State(directory): State<Arc<Directory>>,
    SomeUser(user): SomeUser,
    Anyone(caller): Anyone,
    Path(id): Path<ConversationId>,
) -> Result<StatusCode> {
    directory.join(&caller, &user, &id).await.map(no_content)
}

/// Create an invite. For admins.
#[utoipa::path(
    post, path = "/v1/conversations/{c}/invites", params(("c" = ConversationId, Path)),
    request_body = NewInvite,
    responses((status = 201, body = Invite))
)]
pub async fn create_invite(
    State(invites): State<Arc<Invites>>,
    Anyone(caller): Anyone,
    Path(id): Path<ConversationId>,
    JsonBody(new): JsonBody<NewInvite>,
) -> Result<(StatusCode, Json<Invite>)> {
    Ok((StatusCode::CREATED, Json(invites.create(&caller, &id, new).await?)))
}

/// A conversation's invites that still work. For admins.
#[utoipa::path(
    get, path = "/v1/conversations/{c}/invites", params(("c" = ConversationId, Path), Paging),
    responses((status = 200, body = Page<Invite>))
)]
pub async fn list_invites(
    State(invites): State<Arc<Invites>>,
    Anyone(caller): Anyone,
    Path(id): Path<ConversationId>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Invite>>> {
    invites.list(&caller, &id, paging.cursor.as_ref(), paging.limit).await.map(Json)
}

/// Withdraw an invite. For admins.
#[utoipa::path(
    delete, path = "/v1/conversations/{c}/invites/{code}", params(("c" = ConversationId, Path), ("code" = InviteCode, Path)),
    responses((status = 204))
)]
pub async fn withdraw_invite(
    State(invites): State<Arc<Invites>>,
    Anyone(caller): Anyone,
    Path((id, code)): Path<(ConversationId, InviteCode)>,
) -> Result<StatusCode> {
    invites.withdraw(&caller, &id, &code).await.map(no_content)
}

/// The conversation that an invite leads to.
#[utoipa::path(
    get, path = "/v1/invites/{code}", params(("code" = InviteCode, Path)),
    responses((status = 200, body = InvitePreview))
)]
pub async fn preview_invite(
    State(invites): State<Arc<Invites>>,
    Anyone(caller): Anyone,
    Path(code): Path<InviteCode>,
) -> Result<Json<InvitePreview>> {
    invites.preview(&caller, &code).await.map(Json)
}

/// Join with an invite. A member gets the conversation, and uses nothing up.
#[utoipa::path(
    post, path = "/v1/invites/{code}/accept", params(("code" = InviteCode, Path)),
    responses((status = 200, body = ConversationView))
)]
pub async fn accept_invite(
    State(invites): State<Arc<Invites>>,
    State(inbox): State<Arc<Inbox>>,
    SomeUser(user): SomeUser,
    Anyone(caller): Anyone,
    Path(code): Path<InviteCode>,
) -> Result<Json<ConversationView>> {
    let id = invites.accept(&caller, &user, &code).await?;
    inbox.conversation(&caller, &id).await.map(Json)
}
