//! Handlers that list, add, update and remove a conversation's members.

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode};

use super::shared::{Paging, no_content};
use crate::{
    gateway::http::extract::{Anyone, JsonBody, Path, Query},
    membership::{MemberItem, MemberUpdate, Members, NewMembers},
    model::{ConversationId, Page, Result, UserId},
};

/// A conversation's members.
#[utoipa::path(
    get, path = "/v1/conversations/{c}/members", params(("c" = ConversationId, Path), Paging),
    responses((status = 200, body = Page<MemberItem>))
)]
pub async fn list_members(
    State(members): State<Arc<Members>>,
    Anyone(caller): Anyone,
    Path(id): Path<ConversationId>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<MemberItem>>> {
    members.list(&caller, &id, paging.cursor.as_ref(), paging.limit).await.map(Json)
}

/// Add members to a group.
#[utoipa::path(
    post, path = "/v1/conversations/{c}/members", params(("c" = ConversationId, Path)), request_body = NewMembers,
    responses((status = 204))
)]
pub async fn add_members(
    State(members): State<Arc<Members>>,
    Anyone(caller): Anyone,
    Path(id): Path<ConversationId>,
    JsonBody(new): JsonBody<NewMembers>,
) -> Result<StatusCode> {
    members.add(&caller, &id, new).await.map(no_content)
}

/// Set a member's role, transfer the conversation to them, or silence them.
#[utoipa::path(
    patch, path = "/v1/conversations/{c}/members/{user}", request_body = MemberUpdate,
    params(("c" = ConversationId, Path), ("user" = UserId, Path)), responses((status = 200, body = MemberItem))
)]
pub async fn update_member(
    State(members): State<Arc<Members>>,
    Anyone(caller): Anyone,
    Path((id, user)): Path<(ConversationId, UserId)>,
    JsonBody(update): JsonBody<MemberUpdate>,
) -> Result<Json<MemberItem>> {
    members.update(&caller, &id, user, update).await.map(Json)
}

/// Remove a member, or quit.
#[utoipa::path(
    delete, path = "/v1/conversations/{c}/members/{user}",
    params(("c" = ConversationId, Path), ("user" = UserId, Path)), responses((status = 204))
)]
pub async fn remove_member(
    State(members): State<Arc<Members>>,
    Anyone(caller): Anyone,
    Path((id, user)): Path<(ConversationId, UserId)>,
) -> Result<StatusCode> {
    members.remove(&caller, &id, user).await.map(no_content)
}
