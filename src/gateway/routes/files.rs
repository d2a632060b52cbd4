use std::time::Duration;

use axum::{
    Json,
    body::{Body, HttpBody},
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt};
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::IntoParams;

use crate::{
    files::{Content, Upload},
    gateway::{
        Shared,
        download::{self, Wanted},
        extract::{Anyone, DISCARD_BYTES_MAX, Path, Query},
        problem,
    },
    model::{ConversationId, Error, File, FileId, Result, SignedFile},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UploadQuery {
    /// What the file is called when it is saved. `file` if absent.
    name: Option<String>,
}

/// Upload a file, as the raw body with its `Content-Type`. Then send it, in a message's `attachments`.
#[utoipa::path(
    post, path = "/v1/conversations/{c}/files", params(("c" = ConversationId, Path), UploadQuery),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 201, body = SignedFile))
)]
pub async fn upload_file(
    State(gateway): State<Shared>,
    Anyone(caller): Anyone,
    Path(id): Path<ConversationId>,
    Query(query): Query<UploadQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<File>)> {
    let content_type = headers.get(header::CONTENT_TYPE).map(|given| given.to_str().unwrap_or_default());
    let upload = Upload {
        name: query.name.unwrap_or_else(|| "file".to_owned()),
        content_type: content_type.unwrap_or("application/octet-stream").to_owned(),
        size: body.size_hint().exact(),
    };
    let mut body =
        body.into_data_stream().map_err(|_| Error::invalid("the body was cut short")).fuse().boxed();
    let uploaded = gateway.files.upload(&caller, &id, upload, &mut body).await;
    if uploaded.is_err() && !headers.contains_key(header::EXPECT) {
        let limits = &gateway.settings.limits;
        discard(body, limits.file_bytes.get() + DISCARD_BYTES_MAX, limits.body_seconds.get()).await;
    }
    Ok((StatusCode::CREATED, Json(uploaded?)))
}

/// Or a client that is still writing would see a reset, and not the refusal.
async fn discard(mut body: Content, bytes_max: usize, time_limit: Duration) {
    let (mut seen, pause) = (0, time_limit.min(Duration::from_secs(1)));
    let read = async {
        while seen <= bytes_max
            && let Ok(Some(Ok(bytes))) = timeout(pause, body.next()).await
        {
            seen += bytes.len();
        }
    };
    let _ = timeout(time_limit, read).await;
}

/// A file, with a fresh URL.
#[utoipa::path(get, path = "/v1/files/{id}", params(("id" = FileId, Path)), responses((status = 200, body = SignedFile)))]
pub async fn get_file(
    State(gateway): State<Shared>,
    Anyone(caller): Anyone,
    Path(id): Path<FileId>,
) -> Result<Json<File>> {
    gateway.files.get(&caller, id).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Signed {
    expires: i64,
    signature: String,
}

/// A file's bytes, or one range of them. Use a file's `url`, and do not build it.
#[utoipa::path(
    get, path = "/v1/files/{id}/content", security(()), params(("id" = FileId, Path), Signed),
    responses(
        (status = 200, description = "The file", content_type = "*/*", body = String),
        (status = 206, description = "The range", content_type = "*/*", body = String),
    )
)]
pub async fn download_file(
    State(gateway): State<Shared>,
    Path(id): Path<FileId>,
    Query(signed): Query<Signed>,
    request: HeaderMap,
) -> Result<Response> {
    let file = gateway.files.find_signed(id, signed.expires, &signed.signature).await?;
    let (size, range) = match download::wanted(&request, &file) {
        Wanted::Whole => (file.size as u64, None),
        Wanted::Part(range) => (range.end - range.start, Some(range)),
        Wanted::PastTheEnd => {
            return Ok((
                [(header::CONTENT_RANGE, format!("bytes */{}", file.size))],
                problem::past_the_end(),
            )
                .into_response());
        }
    };
    let body = Body::from_stream(gateway.files.content(&file, range.clone()).await?);
    let status = if range.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let range = range.map(|range| {
        [(header::CONTENT_RANGE, format!("bytes {}-{}/{}", range.start, range.end - 1, file.size))]
    });
    Ok((status, download::headers(&file), [(header::CONTENT_LENGTH, size)], range, body).into_response())
}
