//! Handlers that create, list, read, update and dissolve conversations.

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode};
use serde::Deserialize;
use utoipa::IntoParams;

use super::shared::{created_or_ok, no_content};
use crate::{
    gateway::http::extract::{Anyone, IfSystem, JsonBody, Path, Query},
    inbox::{ConversationView, Inbox, Listing},
    membership::{ConversationCreator, ConversationUpdate, ConversationUpdater, Dissolver, NewConversation},
    model::{ConversationId, Error, Page, Reason, Result},
};

/// Create a conversation. The same pair, `id` or `client_id` gives the first one again, unchanged.
#[utoipa::path(
    post, path = "/v1/conversations", request_body = NewConversation,
    responses(
        (status = 201, description = "Created", body = ConversationView),
        (status = 200, description = "It was there already", body = ConversationView),
    )
)]
pub async fn create_conversation(
    State(creator): State<Arc<ConversationCreator>>,
    State(inbox): State<Arc<Inbox>>,
    Anyone(caller): Anyone,
    JsonBody(new): JsonBody<NewConversation>,
) -> Result<(StatusCode, Json<ConversationView>)> {
    let (id, created) = creator.create(&caller, new).await?;
    Ok((created_or_ok(created), Json(inbox.conversation(&caller, &id).await?)))
}

/// The calling user's conversations, or for the system all of them. A page may be short and not the last.
#[utoipa::path(
    get, path = "/v1/conversations", params(Listing), responses((status = 200, body = Page<ConversationView>))
)]
pub async fn list_conversations(
    State(inbox): State<Arc<Inbox>>,
    Anyone(caller): Anyone,
    Query(listing): Query<Listing>,
) -> Result<Json<Page<ConversationView>>> {
    inbox.conversations(&caller, &listing).await.map(Json)
}

/// A conversation, with its last message and the caller's place in it.
#[utoipa::path(
    get, path = "/v1/conversations/{c}", params(("c" = ConversationId, Path)),
    responses((status = 200, body = ConversationView))
)]
pub async fn get_conversation(
    State(inbox): State<Arc<Inbox>>,
    Anyone(caller): Anyone,
    Path(id): Path<ConversationId>,
) -> Result<Json<ConversationView>> {
    inbox.conversation(&caller, &id).await.map(Json)
}

/// Change a conversation. For its admins.
#[utoipa::path(
    patch, path = "/v1/conversations/{c}", params(("c" = ConversationId, Path)), request_body = ConversationUpdate,
    responses((status = 200, body = ConversationView))
)]
pub async fn update_conversation(
    State(updater): State<Arc<ConversationUpdater>>,
    State(inbox): State<Arc<Inbox>>,
    Anyone(caller): Anyone,
    Path(id): Path<ConversationId>,
    JsonBody(update): JsonBody<ConversationUpdate>,
) -> Result<Json<ConversationView>> {
    updater.update(&caller, &id, update).await?;
    inbox.conversation(&caller, &id).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DissolveQuery {
    /// For the system only: delete all its content too, even if it is dissolved already.
    #[serde(default)]
    purge: bool,
}

/// Dissolve a conversation for everyone, for good. For its owner.
#[utoipa::path(
    delete, path = "/v1/conversations/{c}", params(("c" = ConversationId, Path), DissolveQuery), responses((status = 204))
)]
pub async fn dissolve_conversation(
    State(dissolver): State<Arc<Dissolver>>,
    Anyone(caller): Anyone,
    IfSystem(key_use): IfSystem,
    Path(id): Path<ConversationId>,
    Query(DissolveQuery { purge }): Query<DissolveQuery>,
) -> Result<StatusCode> {
    match (purge, key_use) {
        (false, _) => dissolver.dissolve(&caller, &id).await,
        (true, Some(key_use)) => dissolver.purge(&key_use, &id).await,
        (true, None) => Err(Error::Forbidden(Reason::Role, "only the system may purge a conversation")),
    }
    .map(no_content)
}
