//! Handlers for signals and presence.

use std::{collections::BTreeSet, sync::Arc};

use axum::{Json, extract::State, http::StatusCode};
use serde::Deserialize;
use utoipa::IntoParams;

use super::shared::no_content;
use crate::{
    before_write::Turn,
    gateway::http::extract::{Anyone, JsonBody, Path, Query},
    model::{ConversationId, Error, Limit, Page, Result, UserId},
    presence::{Presence, PresenceTracker, Signal, Signals},
};

/// Send a signal to the other members who are online now. It is never stored.
#[utoipa::path(
    post, path = "/v1/conversations/{c}/signals", params(("c" = ConversationId, Path)), request_body = Signal,
    responses((status = 204))
)]
pub async fn send_signal(
    State(signals): State<Arc<Signals>>,
    Anyone(caller): Anyone,
    Path(id): Path<ConversationId>,
    JsonBody(signal): JsonBody<Signal>,
) -> Result<StatusCode> {
    signals.send(&caller, &id, signal, Turn::default()).await.map(no_content)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PresenceQuery {
    /// Repeat it for up to 200 users. Those whom the caller may not see are left out.
    user: Vec<UserId>,
}

/// Who has a socket open, and when the others last had one.
#[utoipa::path(get, path = "/v1/presence", params(PresenceQuery), responses((status = 200, body = Page<Presence>)))]
pub async fn get_presence(
    State(presence): State<Arc<PresenceTracker>>,
    Anyone(caller): Anyone,
    Query(query): Query<PresenceQuery>,
) -> Result<Json<Page<Presence>>> {
    let users = BTreeSet::from_iter(query.user);
    if users.len() as i64 > Limit::MAX.count() {
        return Err(Error::invalid("user: at most 200 users at a time"));
    }
    Ok(Json(Page { items: presence.of_users(&caller, users).await?, next: None }))
}
