//! Handlers for file uploads and downloads.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    body::{Body, HttpBody},
    extract::State,
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt};
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};

use super::shared::Binary;
use crate::{
    config::Settings,
    files::{Downloads, FileContent, Upload, Uploads},
    gateway::{
        connection::Connection,
        http::{
            address::ClientAddress,
            download::{self, RequestedRange},
            extract::{Anyone, DISCARD_BYTES_MAX, Path, Query},
            form,
        },
        limits::{Capacity, Holder, RateLimits},
        problem,
    },
    model::{ConversationId, Error, FileId, Result, SignedFile},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UploadQuery {
    /// What the file is called when it is saved. If absent, its name in the form, or else `file`.
    name: Option<String>,
    /// Keep a picture's bytes as they are, with the location in its metadata.
    #[serde(default)]
    original: bool,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the form")]
struct UploadForm {
    #[schema(format = Binary)]
    file: String,
}

/// Upload a file: as the raw body with its `Content-Type`, or as the one file of a form. Then send it, in a
/// message's `attachments`.
#[utoipa::path(
    post, path = "/v1/conversations/{c}/files", params(("c" = ConversationId, Path), UploadQuery),
    request_body(content((inline(Binary) = "application/octet-stream"), (inline(UploadForm) = "multipart/form-data"))),
    responses((status = 201, body = SignedFile))
)]
pub async fn upload_file(
    State(settings): State<Arc<Settings>>,
    State(uploads): State<Arc<Uploads>>,
    Anyone(caller): Anyone,
    Path(id): Path<ConversationId>,
    Query(query): Query<UploadQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<SignedFile>)> {
    let content_type = headers.get(header::CONTENT_TYPE).map(|given| given.to_str().unwrap_or_default());
    let size = body.size_hint().exact();
    let limits = &settings.limits;
    let describe = |name: Option<String>, content_type: Option<&str>, size| Upload {
        name: query.name.or(name).unwrap_or_else(|| "file".to_owned()),
        content_type: content_type.unwrap_or("application/octet-stream").to_owned(),
        size,
        original: query.original,
    };
    let mut body =
        body.into_data_stream().map_err(|_| Error::invalid("the body was cut short")).fuse().boxed();
    let upload = async {
        let Some(form_type) = content_type.filter(|given| form::is_form(given)) else {
            return uploads.upload(&caller, &id, describe(None, content_type, size), &mut body).await;
        };
        let file = timeout(limits.body_seconds.get(), form::file_in(form_type, &mut body)).await;
        let mut file = file.map_err(|_| Error::invalid("the body did not arrive in time"))??;
        uploads
            .upload(&caller, &id, describe(file.name, file.content_type.as_deref(), None), &mut file.content)
            .await
    };
    let uploaded = upload.await;
    if uploaded.is_err() && !headers.contains_key(header::EXPECT) {
        discard(body, limits.file_bytes.get() + DISCARD_BYTES_MAX, limits.body_seconds.get()).await;
    }
    Ok((StatusCode::CREATED, Json(uploaded?)))
}

/// Drains the body of a refused upload. Otherwise a client that is still writing would see a connection reset instead
/// of the error.
async fn discard(mut body: FileContent, bytes_max: usize, time_limit: Duration) {
    let mut seen = 0;
    let pause = time_limit.min(Duration::from_secs(1));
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
    State(downloads): State<Arc<Downloads>>,
    Anyone(caller): Anyone,
    Path(id): Path<FileId>,
) -> Result<Json<SignedFile>> {
    downloads.get(&caller, id).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UrlSignature {
    expires: i64,
    signature: String,
}

/// A file's bytes, or one range of them. Use a file's `url`, and do not build it.
#[utoipa::path(
    get, path = "/v1/files/{id}/content", security(()), params(("id" = FileId, Path), UrlSignature),
    responses(
        (status = 200, description = "The file", content((inline(Binary) = "application/octet-stream"), (inline(Binary) = "*/*"))),
        (status = 206, description = "The range", content((inline(Binary) = "application/octet-stream"), (inline(Binary) = "*/*"))),
        (status = 304, description = "`If-None-Match` has the file's ETag"),
    )
)]
pub async fn download_file(
    State(downloads): State<Arc<Downloads>>,
    State(capacity): State<Arc<Capacity>>,
    State(rates): State<Arc<RateLimits>>,
    Path(id): Path<FileId>,
    Query(signed): Query<UrlSignature>,
    ClientAddress(from): ClientAddress,
    request: Parts,
) -> Result<Response> {
    downloads.signer.check(&id, signed.expires, &signed.signature)?;
    let address = Holder::address(from);
    Connection::of(&request).serve(address);
    let counted = capacity.begin_download(address, id.clone())?;
    // Only the database read holds a permit, so that a slow file store does not block other reads.
    let file = rates.reads.with_permit(address.key(), downloads.find(id)).await?;
    if download::is_cached(&request.headers, &file) {
        return Ok((StatusCode::NOT_MODIFIED, download::headers(&file)).into_response());
    }
    let (size, range) = match download::wanted(&request.headers, &file) {
        RequestedRange::Whole => (file.size as u64, None),
        RequestedRange::Part(range) => (range.end - range.start, Some(range)),
        RequestedRange::PastTheEnd => {
            return Ok((
                [(header::CONTENT_RANGE, format!("bytes */{}", file.size))],
                problem::past_the_end(),
            )
                .into_response());
        }
    };
    let content = downloads.content(&file, range.clone()).await?;
    let body = Body::from_stream(content.inspect(move |_| _ = &counted));
    let status = if range.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let range = range.map(|range| {
        [(header::CONTENT_RANGE, format!("bytes {}-{}/{}", range.start, range.end - 1, file.size))]
    });
    Ok((status, download::headers(&file), [(header::CONTENT_LENGTH, size)], range, body).into_response())
}
