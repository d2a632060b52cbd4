//! Paging parameters, status codes and schemas that several handlers use.

use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::model::{Cursor, Limit};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    pub cursor: Option<Cursor>,
    #[serde(default)]
    pub limit: Limit,
}

/// The status of an idempotent write: 201 the first time, and 200 for a repeat.
pub fn created_or_ok(created: bool) -> StatusCode {
    if created { StatusCode::CREATED } else { StatusCode::OK }
}

pub fn no_content<T>(_: T) -> StatusCode {
    StatusCode::NO_CONTENT
}

/// Any bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
pub struct Binary(Vec<u8>);
