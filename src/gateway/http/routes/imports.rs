//! Handlers that bring history in, and take the whole installation out.

use std::sync::Arc;

use axum::{Json, extract::State, response::IntoResponse};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    admin::InstallationExporter,
    gateway::http::extract::{JsonBody, Path, Query, System},
    messages::{HistoryImporter, ImportBatch, ImportLookup, ImportQuery, ImportTally, look_up_import},
    model::{ConversationId, Cursor, ExportPage, Result},
};

/// Add old messages with their own times, until the conversation has its first live message. For the system only. They
/// count as read, and cause no webhook or notification. It is safe to repeat.
#[utoipa::path(
    post, path = "/v1/conversations/{c}/import", params(("c" = ConversationId, Path)), request_body = ImportBatch,
    responses((
        status = 200, body = ImportTally,
        headers(("Tidings-In-Use" = String, description = "`true` if users are writing, so that batches should be small")),
    ))
)]
pub async fn import_messages(
    State(importer): State<Arc<HistoryImporter>>,
    System(key_use): System,
    Path(id): Path<ConversationId>,
    JsonBody(batch): JsonBody<ImportBatch>,
) -> Result<impl IntoResponse> {
    let tally = importer.import(&key_use, &id, batch).await?;
    Ok(([("tidings-in-use", importer.is_in_use().to_string())], Json(tally)))
}

/// Find out which users, conversation and messages of an import are already there. For the system only.
#[utoipa::path(
    post, path = "/v1/import/lookup", request_body = ImportQuery, responses((status = 200, body = ImportLookup))
)]
pub async fn find_imported(
    State(importer): State<Arc<HistoryImporter>>,
    _: System,
    JsonBody(query): JsonBody<ImportQuery>,
) -> Result<Json<ImportLookup>> {
    look_up_import(&importer.editor.database, query).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExportQuery {
    cursor: Option<Cursor>,
}

/// A page of all the users, blocks, conversations, members and messages. For the system only.
#[utoipa::path(get, path = "/v1/export", params(ExportQuery), responses((status = 200, body = ExportPage)))]
pub async fn export_installation(
    State(exporter): State<Arc<InstallationExporter>>,
    System(key_use): System,
    Query(ExportQuery { cursor }): Query<ExportQuery>,
) -> Result<Json<ExportPage>> {
    exporter.page(&key_use, cursor.as_ref()).await.map(Json)
}
