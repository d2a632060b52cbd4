//! axum extractors that reject a request with our own [`Error`].

use axum::{
    body::Body,
    extract::{FromRequest, FromRequestParts, Request},
    http::{HeaderMap, header, request::Parts},
};
use http_body_util::BodyExt;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::state::RouterState;
use crate::{
    actions::KeyUse,
    gateway::json::Fields,
    model::{Caller, ConversationId, Error, Reason, Result, User},
};

/// An oversized body is read and discarded up to this size. Closing while the client is still writing would reset the
/// connection, and the client would never see the 413.
pub const DISCARD_BYTES_MAX: usize = 16 << 20;

/// Extracts the caller that the `identify` layer authenticated, either a user or the system.
pub struct Anyone(pub Caller);

/// Requires a user's token, or an API key with `Tidings-User`.
pub struct SomeUser(pub User);

/// Requires an API key without `Tidings-User`.
pub struct System(pub KeyUse);

/// Set if the caller is the system.
pub struct IfSystem(pub Option<KeyUse>);

pub fn bearer(headers: &HeaderMap) -> Result<&str> {
    let header = headers.get(header::AUTHORIZATION).and_then(|header| header.to_str().ok());
    let credentials = header.and_then(|header| header.split_once(' '));
    let token = credentials
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim());
    token
        .ok_or_else(|| Error::Unauthenticated("expected the header `Authorization: Bearer TOKEN`".to_owned()))
}

impl FromRequestParts<RouterState> for Anyone {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &RouterState) -> Result<Self> {
        parts
            .extensions
            .get()
            .cloned()
            .map(Self)
            .ok_or_else(|| Error::fault("the route lacks the `identify` layer"))
    }
}

impl FromRequestParts<RouterState> for SomeUser {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &RouterState) -> Result<Self> {
        let needs_user =
            Error::Forbidden(Reason::Role, "this route needs a user's token, or the header `Tidings-User`");
        Anyone::from_request_parts(parts, state).await?.0.user().cloned().map(Self).ok_or(needs_user)
    }
}

impl FromRequestParts<RouterState> for System {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &RouterState) -> Result<Self> {
        let needs_key = Error::Forbidden(Reason::Role, "this route needs an API key, without `Tidings-User`");
        parts.extensions.get().cloned().map(Self).ok_or(needs_key)
    }
}

impl FromRequestParts<RouterState> for IfSystem {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &RouterState) -> Result<Self> {
        Ok(Self(parts.extensions.get().cloned()))
    }
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<RouterState> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &RouterState) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| Error::invalid(rejection.body_text()))
    }
}

/// The conversation of a send, whose writer has room for it. It is extracted before the body is read.
pub struct Admitted(pub ConversationId);

impl FromRequestParts<RouterState> for Admitted {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &RouterState) -> Result<Self> {
        let Path(conversation) = Path::from_request_parts(parts, state).await?;
        state.0.sender.admit(&conversation).map(|()| Self(conversation))
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<RouterState> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &RouterState) -> Result<Self> {
        let query = parts.uri.query().unwrap_or_default();
        // The form decoder would silently replace invalid UTF-8 with U+FFFD, which could turn one id into another.
        percent_decode_str(query)
            .decode_utf8()
            .map_err(|_| Error::invalid("the query is not valid UTF-8"))?;
        let fields = serde_html_form::Deserializer::from_bytes(query.as_bytes());
        serde_path_to_error::deserialize(fields).map(Self).map_err(|error| Error::invalid(error.to_string()))
    }
}

/// Parses the body as a JSON object, regardless of `Content-Type`. An empty body counts as `{}`.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<RouterState> for JsonBody<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &RouterState) -> Result<Self> {
        let limits = &state.0.settings.limits;
        let bytes = timeout(limits.body_seconds.get(), read(request, limits.body_bytes.get())).await;
        let bytes = bytes.map_err(|_| Error::invalid("the body did not arrive in time"))??;
        let text = str::from_utf8(&bytes)
            .map_err(|error| Error::invalid(format!("the body is not UTF-8: {error}")))?;
        Fields::parse(if text.is_empty() { "{}" } else { text })?.decode().map(Self)
    }
}

async fn read(request: Request, bytes_max: usize) -> Result<Vec<u8>> {
    let too_large = || Error::TooLarge(format!("the body is larger than {bytes_max} bytes"));
    // A client that sent `Expect: 100-continue` waits until we read, so it can be refused without draining a body.
    let discard_max =
        if request.headers().contains_key(header::EXPECT) { bytes_max } else { DISCARD_BYTES_MAX };
    let mut body: Body = request.into_body();
    if hyper::body::Body::size_hint(&body).lower() > discard_max as u64 {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    let mut seen = 0;
    while seen <= DISCARD_BYTES_MAX
        && let Some(frame) = body.frame().await
    {
        let data =
            frame.map_err(|_| Error::invalid("the body was cut short"))?.into_data().unwrap_or_default();
        seen += data.len();
        if seen <= bytes_max {
            bytes.extend_from_slice(&data);
        }
    }
    if seen > bytes_max { Err(too_large()) } else { Ok(bytes) }
}
