//! Handlers for the operator's API under `/admin/v1`, and for `/metrics`.

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::shared::Paging;
use crate::{
    actions::{Action, ActionLog, ActionQuery},
    admin::{
        Audit, AuditQuery, Auditor, Diagnostics, Discard, JobLister, JobQuery, ListedJob, MessageQuery,
        MessageTracer, Replay, Replayed, Replayer, Status, StatusReporter, Trace, TraceQuery,
    },
    config::Settings,
    gateway::http::extract::{JsonBody, Path, Query, System},
    identity::{Candidate, Identity},
    journal::FoundMessage,
    model::{ConversationId, Page, Result, Seq, UserId},
    outbox::Tally,
    push::DeviceReport,
    search::{Progress, Reindex},
    telemetry::Telemetry,
};

/// Replicas, dependencies and backlogs. It answers with the database away too.
#[utoipa::path(get, path = "/admin/v1/status", responses((status = 200, body = Status)))]
pub async fn get_status(State(status): State<Arc<StatusReporter>>, _: System) -> Json<Status> {
    Json(status.status().await)
}

/// What the API keys were used for, newest first.
#[utoipa::path(get, path = "/admin/v1/actions", params(ActionQuery), responses((status = 200, body = Page<Action>)))]
pub async fn list_actions(
    State(actions): State<Arc<ActionLog>>,
    _: System,
    Query(query): Query<ActionQuery>,
) -> Result<Json<Page<Action>>> {
    actions.list(query).await.map(Json)
}

/// Outbox jobs, oldest first.
#[utoipa::path(get, path = "/admin/v1/outbox", params(JobQuery), responses((status = 200, body = Page<ListedJob>)))]
pub async fn list_jobs(
    State(jobs): State<Arc<JobLister>>,
    _: System,
    Query(query): Query<JobQuery>,
) -> Result<Json<Page<ListedJob>>> {
    jobs.list(query).await.map(Json)
}

/// Run jobs again, or make new ones from the log. Safe to repeat.
#[utoipa::path(post, path = "/admin/v1/outbox/replay", request_body = Replay, responses((status = 200, body = Replayed)))]
pub async fn replay_jobs(
    State(replayer): State<Arc<Replayer>>,
    System(key_use): System,
    JsonBody(replay): JsonBody<Replay>,
) -> Result<Json<Replayed>> {
    replayer.replay(&key_use, replay).await.map(Json)
}

/// Delete dead jobs. Their events stay in the log.
#[utoipa::path(post, path = "/admin/v1/outbox/discard", request_body = Discard, responses((status = 200, body = Tally)))]
pub async fn discard_jobs(
    State(replayer): State<Arc<Replayer>>,
    System(key_use): System,
    JsonBody(discard): JsonBody<Discard>,
) -> Result<Json<Tally>> {
    replayer.discard(&key_use, discard).await.map(Json)
}

/// Find messages, without their content. With neither a sender nor a recipient, a page may be empty and not the last.
#[utoipa::path(
    get, path = "/admin/v1/messages", params(MessageQuery), responses((status = 200, body = Page<FoundMessage>))
)]
pub async fn find_messages(
    State(tracer): State<Arc<MessageTracer>>,
    _: System,
    Query(query): Query<MessageQuery>,
) -> Result<Json<Page<FoundMessage>>> {
    tracer.find_messages(query).await.map(Json)
}

/// A message's commit, its jobs, and how far it has come to each device.
#[utoipa::path(
    get, path = "/admin/v1/conversations/{c}/messages/{seq}/trace",
    params(("c" = ConversationId, Path), ("seq" = Seq, Path), TraceQuery), responses((status = 200, body = Trace))
)]
pub async fn trace_message(
    State(tracer): State<Arc<MessageTracer>>,
    _: System,
    Path((conversation, seq)): Path<(ConversationId, Seq)>,
    Query(query): Query<TraceQuery>,
) -> Result<Json<Trace>> {
    tracer.trace(&conversation, seq, query).await.map(Json)
}

/// Start writing every message to the search index again. The status shows how far it has come.
#[utoipa::path(post, path = "/admin/v1/search/reindex", responses((status = 202, body = Progress)))]
pub async fn reindex(State(reindex): State<Arc<Reindex>>, _: System) -> Result<(StatusCode, Json<Progress>)> {
    Ok((StatusCode::ACCEPTED, Json(reindex.start().await?)))
}

/// Check what is stored against the invariants. If `next` is not null, repeat with it as `cursor`.
#[utoipa::path(post, path = "/admin/v1/audit", params(AuditQuery), responses((status = 200, body = Audit)))]
pub async fn audit(
    State(auditor): State<Arc<Auditor>>,
    _: System,
    Query(query): Query<AuditQuery>,
) -> Result<Json<Audit>> {
    auditor.audit(query).await.map(Json)
}

/// A snapshot for a bug report, with no secret, text or id of the app's. It is for people: its shape may change.
#[utoipa::path(get, path = "/admin/v1/diagnostics", responses((status = 200, body = HashMap<String, Value>)))]
pub async fn get_diagnostics(
    State(diagnostics): State<Arc<Diagnostics>>,
    _: System,
) -> Json<serde_json::Value> {
    Json(diagnostics.diagnostics().await)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CandidateQuery {
    /// An id, a username, a name, or the starts of a name's words.
    q: String,
}

/// The users whom some text most likely means, up to 50. An id or a username gives only its user.
#[utoipa::path(get, path = "/admin/v1/users", params(CandidateQuery), responses((status = 200, body = Page<Candidate>)))]
pub async fn find_users(
    State(identity): State<Arc<Identity>>,
    _: System,
    Query(query): Query<CandidateQuery>,
) -> Result<Json<Page<Candidate>>> {
    Ok(Json(Page { items: identity.candidates(&query.q).await?, next: None }))
}

/// A user's devices, with what each has acknowledged and what it owes.
#[utoipa::path(
    get, path = "/admin/v1/users/{id}/devices", params(("id" = UserId, Path), Paging),
    responses((status = 200, body = Page<DeviceReport>))
)]
pub async fn list_devices(
    State(tracer): State<Arc<MessageTracer>>,
    _: System,
    Path(id): Path<UserId>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<DeviceReport>>> {
    tracer.devices(id, paging.cursor.as_ref(), paging.limit).await.map(Json)
}

/// Prometheus text. It needs no key on `admin_listen`.
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = str)))]
pub async fn get_metrics(
    State(settings): State<Arc<Settings>>,
    State(telemetry): State<Arc<Telemetry>>,
    system: Result<System>,
) -> Result<impl IntoResponse> {
    // On `admin_listen` this route has no `identify` layer, so there is no caller to check.
    if settings.admin_listen.is_none() {
        system?;
    }
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], telemetry.render()))
}
