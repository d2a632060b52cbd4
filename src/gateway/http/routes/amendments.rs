//! Handlers that change an existing message: edits, recalls, reactions and pins.

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode};
use serde::Deserialize;
use utoipa::IntoParams;

use super::shared::{Paging, no_content};
use crate::{
    gateway::http::extract::{Anyone, JsonBody, Path, Query, SomeUser},
    messages::{Amender, Edit, HistoryReader, Reaction},
    model::{ConversationId, Emoji, Message, Page, Result, Seq, UserId, even_if_empty},
    moderation::ReactionRemover,
};

/// Edit a message. For its author.
#[utoipa::path(
    patch, path = "/v1/conversations/{c}/messages/{seq}", request_body = Edit,
    params(("c" = ConversationId, Path), ("seq" = Seq, Path)), responses((status = 200, body = Message))
)]
pub async fn edit_message(
    State(amender): State<Arc<Amender>>,
    Anyone(caller): Anyone,
    Path((id, seq)): Path<(ConversationId, Seq)>,
    JsonBody(edit): JsonBody<Edit>,
) -> Result<Json<Message>> {
    amender.edit(&caller, &id, seq, edit).await.map(Json)
}

/// Recall a message for everyone, which wipes its content. For its author, and for admins.
#[utoipa::path(
    delete, path = "/v1/conversations/{c}/messages/{seq}",
    params(("c" = ConversationId, Path), ("seq" = Seq, Path)), responses((status = 204))
)]
pub async fn recall_message(
    State(amender): State<Arc<Amender>>,
    Anyone(caller): Anyone,
    Path((id, seq)): Path<(ConversationId, Seq)>,
) -> Result<StatusCode> {
    amender.recall(&caller, &id, seq).await.map(no_content)
}

/// Who reacted to a message with what.
#[utoipa::path(
    get, path = "/v1/conversations/{c}/messages/{seq}/reactions",
    params(("c" = ConversationId, Path), ("seq" = Seq, Path), Paging),
    responses((status = 200, body = Page<Reaction>))
)]
pub async fn list_reactions(
    State(history): State<Arc<HistoryReader>>,
    Anyone(caller): Anyone,
    Path((id, seq)): Path<(ConversationId, Seq)>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Reaction>>> {
    history.reactions(&caller, &id, seq, paging.cursor.as_ref(), paging.limit).await.map(Json)
}

/// React to a message.
#[utoipa::path(
    put, path = "/v1/conversations/{c}/messages/{seq}/reactions/{emoji}",
    params(("c" = ConversationId, Path), ("seq" = Seq, Path), ("emoji" = Emoji, Path)),
    responses((status = 204))
)]
pub async fn add_reaction(
    State(amender): State<Arc<Amender>>,
    _: SomeUser,
    Anyone(caller): Anyone,
    Path((id, seq, emoji)): Path<(ConversationId, Seq, Emoji)>,
) -> Result<StatusCode> {
    amender.react(caller, &id, seq, emoji, true).await.map(no_content)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhoseReaction {
    /// For admins and the system: remove this user's reaction.
    #[serde(default, deserialize_with = "even_if_empty")]
    user: Option<UserId>,
}

/// Take a reaction back, or remove another's.
#[utoipa::path(
    delete, path = "/v1/conversations/{c}/messages/{seq}/reactions/{emoji}",
    params(("c" = ConversationId, Path), ("seq" = Seq, Path), ("emoji" = Emoji, Path), WhoseReaction),
    responses((status = 204))
)]
pub async fn remove_reaction(
    State(amender): State<Arc<Amender>>,
    State(remover): State<Arc<ReactionRemover>>,
    own: Result<SomeUser>,
    Anyone(caller): Anyone,
    Path((id, seq, emoji)): Path<(ConversationId, Seq, Emoji)>,
    Query(WhoseReaction { user }): Query<WhoseReaction>,
) -> Result<StatusCode> {
    match user.filter(|user| caller.user().is_none_or(|own| own.id != *user)) {
        Some(other) => remover.remove(&caller, &id, seq, &emoji, &other).await?,
        None => own.map(|_| amender.react(caller, &id, seq, emoji, false))?.await?,
    }
    Ok(StatusCode::NO_CONTENT)
}

/// A conversation's pinned messages.
#[utoipa::path(
    get, path = "/v1/conversations/{c}/pins",
    params(("c" = ConversationId, Path), Paging), responses((status = 200, body = Page<Message>))
)]
pub async fn list_pins(
    State(history): State<Arc<HistoryReader>>,
    Anyone(caller): Anyone,
    Path(id): Path<ConversationId>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Message>>> {
    history.pins(&caller, &id, paging.cursor.as_ref(), paging.limit).await.map(Json)
}

/// Pin a message. For admins, and for both members of a direct conversation.
#[utoipa::path(
    put, path = "/v1/conversations/{c}/pins/{seq}",
    params(("c" = ConversationId, Path), ("seq" = Seq, Path)), responses((status = 204))
)]
pub async fn pin_message(
    State(amender): State<Arc<Amender>>,
    Anyone(caller): Anyone,
    Path((id, seq)): Path<(ConversationId, Seq)>,
) -> Result<StatusCode> {
    amender.set_pinned(&caller, &id, seq, true).await.map(no_content)
}

/// Unpin a message.
#[utoipa::path(
    delete, path = "/v1/conversations/{c}/pins/{seq}",
    params(("c" = ConversationId, Path), ("seq" = Seq, Path)), responses((status = 204))
)]
pub async fn unpin_message(
    State(amender): State<Arc<Amender>>,
    Anyone(caller): Anyone,
    Path((id, seq)): Path<(ConversationId, Seq)>,
) -> Result<StatusCode> {
    amender.set_pinned(&caller, &id, seq, false).await.map(no_content)
}
