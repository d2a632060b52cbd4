//! Handlers for reports and bans.

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode};

use super::shared::{Paging, created_or_ok, no_content};
use crate::{
    gateway::http::extract::{Anyone, IfSystem, JsonBody, Path, Query, SomeUser},
    model::{ConversationId, Page, ReportId, Result, Seq, UserId},
    moderation::{Ban, Bans, NewBan, NewReport, Report, ReportQuery, ReportQueue, ReportUpdate, Reporter},
};

/// Report a message to the conversation's admins and the app.
#[utoipa::path(
    post, path = "/v1/conversations/{c}/messages/{seq}/reports", params(("c" = ConversationId, Path), ("seq" = Seq, Path)),
    request_body = NewReport,
    responses(
        (status = 201, description = "Created", body = Report),
        (status = 200, description = "The caller has reported it before", body = Report),
    )
)]
pub async fn report_message(
    State(reporter): State<Arc<Reporter>>,
    SomeUser(user): SomeUser,
    Anyone(caller): Anyone,
    Path((id, seq)): Path<(ConversationId, Seq)>,
    JsonBody(new): JsonBody<NewReport>,
) -> Result<(StatusCode, Json<Report>)> {
    let (report, created) = reporter.report((&caller, &user), &id, seq, new).await?;
    Ok((created_or_ok(created), Json(report)))
}

/// The reports that the caller may handle, oldest first. A page may be short and not the last.
#[utoipa::path(
    get, path = "/v1/reports", params(ReportQuery),
    responses((status = 200, body = Page<Report>))
)]
pub async fn list_reports(
    State(reports): State<Arc<ReportQueue>>,
    Anyone(caller): Anyone,
    Query(query): Query<ReportQuery>,
) -> Result<Json<Page<Report>>> {
    reports.list(&caller, query).await.map(Json)
}

/// Close or reopen a report. For its conversation's admins.
#[utoipa::path(
    patch, path = "/v1/reports/{id}", params(("id" = ReportId, Path)),
    request_body = ReportUpdate,
    responses((status = 200, body = Report))
)]
pub async fn update_report(
    State(reports): State<Arc<ReportQueue>>,
    Anyone(caller): Anyone,
    Path(id): Path<ReportId>,
    JsonBody(update): JsonBody<ReportUpdate>,
) -> Result<Json<Report>> {
    reports.update(&caller, id, update).await.map(Json)
}

/// Remove a user and keep them out. For admins.
#[utoipa::path(
    put, path = "/v1/conversations/{c}/bans/{user}", params(("c" = ConversationId, Path), ("user" = UserId, Path)),
    request_body = NewBan,
    responses((status = 204))
)]
pub async fn ban_member(
    State(bans): State<Arc<Bans>>,
    Anyone(caller): Anyone,
    IfSystem(key_use): IfSystem,
    Path((id, user)): Path<(ConversationId, UserId)>,
    JsonBody(new): JsonBody<NewBan>,
) -> Result<StatusCode> {
    bans.ban((&caller, key_use.as_ref()), &id, user, new).await.map(no_content)
}

/// Lift a ban. For admins.
#[utoipa::path(
    delete, path = "/v1/conversations/{c}/bans/{user}", params(("c" = ConversationId, Path), ("user" = UserId, Path)),
    responses((status = 204))
)]
pub async fn unban_member(
    State(bans): State<Arc<Bans>>,
    Anyone(caller): Anyone,
    IfSystem(key_use): IfSystem,
    Path((id, user)): Path<(ConversationId, UserId)>,
) -> Result<StatusCode> {
    bans.unban((&caller, key_use.as_ref()), &id, user).await.map(no_content)
}

/// A conversation's bans that are in force. For admins.
#[utoipa::path(
    get, path = "/v1/conversations/{c}/bans", params(("c" = ConversationId, Path), Paging),
    responses((status = 200, body = Page<Ban>))
)]
pub async fn list_bans(
    State(bans): State<Arc<Bans>>,
    Anyone(caller): Anyone,
    Path(id): Path<ConversationId>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Ban>>> {
    bans.list(&caller, &id, paging.cursor.as_ref(), paging.limit).await.map(Json)
}
