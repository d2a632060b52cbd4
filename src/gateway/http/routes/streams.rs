//! Handlers that append to a streamed message and stop it.

use std::sync::Arc;

use axum::{Json, extract::State};

use crate::{
    gateway::http::extract::{Anyone, JsonBody, Path},
    messages::{Append, Streamer},
    model::{ConversationId, Result, Seq, Stream},
};

/// Append text to a streamed message. For its author. The answer follows the commit, and a repeat changes nothing.
#[utoipa::path(
    post, path = "/v1/conversations/{c}/messages/{seq}/append", request_body = Append,
    params(("c" = ConversationId, Path), ("seq" = Seq, Path)),
    responses((status = 200, description = "The text is stored, unless the state is `stopped`", body = Stream))
)]
pub async fn append_to_message(
    State(streamer): State<Arc<Streamer>>,
    Anyone(caller): Anyone,
    Path((id, seq)): Path<(ConversationId, Seq)>,
    JsonBody(append): JsonBody<Append>,
) -> Result<Json<Stream>> {
    streamer.append(&caller, &id, seq, append).await.map(Json)
}

/// Stop a streamed message, which keeps its text so far. For any member who may post.
#[utoipa::path(
    post, path = "/v1/conversations/{c}/messages/{seq}/stop",
    params(("c" = ConversationId, Path), ("seq" = Seq, Path)), responses((status = 200, body = Stream))
)]
pub async fn stop_message(
    State(streamer): State<Arc<Streamer>>,
    Anyone(caller): Anyone,
    Path((id, seq)): Path<(ConversationId, Seq)>,
) -> Result<Json<Stream>> {
    streamer.stop(&caller, &id, seq).await.map(Json)
}
