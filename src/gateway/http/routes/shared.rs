//! What several handlers have in common.

use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::model::{Cursor, Limit};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    pub cursor: Option<Cursor>,
    #[serde(default)]
    pub limit: Limit,
}

/// For a write that is safe to repeat: 201 the first time, then 200.
pub fn created_or_ok(created: bool) -> StatusCode {
    if created { StatusCode::CREATED } else { StatusCode::OK }
}

pub fn no_content<T>(_: T) -> StatusCode {
    StatusCode::NO_CONTENT
}
