//! Handlers that send messages and read them back: history, the event log, `/v1/sync` and search.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::shared::created_or_ok;
use crate::{
    gateway::{
        http::{
            admission::Abandoned,
            extract::{Admitted, Anyone, JsonBody, Path, Query, SomeUser, bearer},
        },
        lifecycle::Lifecycle,
    },
    identity::Identity,
    messages::{Draft, HistoryQuery, HistoryReader, Sender},
    model::{Caller, ConversationId, Event, Limit, Message, Page, Result, Seq, SeqPage},
    push::{LongPolls, SyncPage, SyncRequest},
    search::{Search, SearchQuery},
};

/// Send a message. The answer follows the commit. After `unavailable`, repeat it with the same `client_id`.
#[utoipa::path(
    post, path = "/v1/conversations/{c}/messages", params(("c" = ConversationId, Path)), request_body = Draft,
    responses(
        (status = 201, description = "Committed", body = Message),
        (status = 200, description = "An earlier request with this `client_id` stored it", body = Message),
    )
)]
pub async fn send_message(
    State(sender): State<Arc<Sender>>,
    Anyone(caller): Anyone,
    Admitted(id): Admitted,
    JsonBody(draft): JsonBody<Draft>,
) -> Result<(StatusCode, Json<Arc<Message>>)> {
    let receipt = sender.send(caller, id, draft).await?;
    Ok((created_or_ok(!receipt.duplicate), Json(receipt.message)))
}

/// A conversation's messages, in ascending order: the latest page unless the query says otherwise.
#[utoipa::path(
    get, path = "/v1/conversations/{c}/messages", params(("c" = ConversationId, Path), HistoryQuery),
    responses((status = 200, body = SeqPage<Message>))
)]
pub async fn list_messages(
    State(history): State<Arc<HistoryReader>>,
    Anyone(caller): Anyone,
    Path(id): Path<ConversationId>,
    Query(query): Query<HistoryQuery>,
) -> Result<Json<SeqPage<Message>>> {
    history.history(&caller, &id, query).await.map(Json)
}

/// One message.
#[utoipa::path(
    get, path = "/v1/conversations/{c}/messages/{seq}", params(("c" = ConversationId, Path), ("seq" = Seq, Path)),
    responses((status = 200, body = Message))
)]
pub async fn get_message(
    State(history): State<Arc<HistoryReader>>,
    Anyone(caller): Anyone,
    Path((id, seq)): Path<(ConversationId, Seq)>,
) -> Result<Json<Message>> {
    history.message(&caller, &id, seq).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    #[serde(default)]
    after: Seq,
    #[serde(default)]
    limit: Limit,
}

/// A conversation's log, from the caller's `first_seq`.
#[utoipa::path(
    get, path = "/v1/conversations/{c}/events", params(("c" = ConversationId, Path), LogQuery),
    responses((status = 200, body = SeqPage<Event>))
)]
pub async fn list_events(
    State(history): State<Arc<HistoryReader>>,
    Anyone(caller): Anyone,
    Path(id): Path<ConversationId>,
    Query(query): Query<LogQuery>,
) -> Result<Json<SeqPage<Event>>> {
    history.events(&caller, &id, query.after, query.limit).await.map(Json)
}

/// The calling user's timeline, across all their conversations.
#[utoipa::path(get, path = "/v1/sync", params(SyncRequest), responses((status = 200, body = SyncPage)))]
#[expect(clippy::too_many_arguments, reason = "each is an extractor")]
pub async fn sync(
    State(lifecycle): State<Arc<Lifecycle>>,
    State(long_polls): State<Arc<LongPolls>>,
    State(identity): State<Arc<Identity>>,
    SomeUser(user): SomeUser,
    Anyone(caller): Anyone,
    Query(request): Query<SyncRequest>,
    Extension(Abandoned(abandoned)): Extension<Abandoned>,
    headers: HeaderMap,
) -> Result<Json<SyncPage>> {
    let stop = lifecycle.closing.run_until_cancelled(abandoned.cancelled());
    let page = long_polls.sync(user.key, request, stop).await?;
    // Authenticate again, because the token may have expired or been revoked during a long poll, or the user banned.
    match caller {
        Caller::ActingAs(user) => drop(identity.act_as(user.id).await?),
        _ => drop(identity.sign_in(bearer(&headers)?).await?),
    }
    Ok(Json(page))
}

/// Find messages by their words, newest first. A page may be short and not the last.
#[utoipa::path(get, path = "/v1/search", params(SearchQuery), responses((status = 200, body = Page<Message>)))]
pub async fn search(
    State(search): State<Arc<Search>>,
    Anyone(caller): Anyone,
    Query(query): Query<SearchQuery>,
) -> Result<Json<Page<Message>>> {
    search.find(&caller, query).await.map(Json)
}
