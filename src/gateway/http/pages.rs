//! The web chat, the console and the client library: the files of `static/`, served from the binary.

use std::borrow::Cow;

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, HeaderName, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rust_embed::Embed;

use super::state::RouterState;
use crate::gateway::problem;

/// The Content Security Policy: no inline code, no other origins, and Trusted Types so that no string can become
/// markup. The one policy that it allows makes the service worker's URL.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self' blob:; media-src 'self'; worker-src 'self'; manifest-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types service-worker";

const TYPES: [(&str, &str); 6] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
    (".png", "image/png"),
    (".webmanifest", "application/manifest+json"),
];

/// A debug build reads these files from the checkout on each request, so an edit needs no rebuild.
#[derive(Embed)]
#[folder = "static"]
#[include = "*.{html,js,css,svg,png,webmanifest}"]
#[exclude = "*/node_modules/*"]
struct Static;

/// Serves the client library, the chat's views, which its element uses too, and the files that the pages share.
pub fn common() -> Router<RouterState> {
    folder("sdk/").merge(folder("chat/")).merge(folder("ui/"))
}

pub fn chat() -> Router<RouterState> {
    // A service worker controls only the pages in its own folder and below.
    let worker = file(Router::new(), "/service-worker.js", "chat/service-worker.js".into());
    file(worker, "/", "chat/index.html".into())
}

/// Serves the console without authentication. The page holds no secrets, and prompts for the admin key.
pub fn console() -> Router<RouterState> {
    file(folder("console/"), "/admin", "console/index.html".into())
        .route("/admin/", get(async || Redirect::permanent("../admin")))
}

/// Registers one route for each file, so that a request path is never used as a path on disk.
fn folder(prefix: &str) -> Router<RouterState> {
    let names = Static::iter().filter(|name| name.starts_with(prefix) && !name.ends_with(".html"));
    names.fold(Router::new(), |router, name| file(router, &format!("/{name}"), name))
}

fn file(router: Router<RouterState>, path: &str, name: Cow<'static, str>) -> Router<RouterState> {
    router.route(path, get(async move |request: HeaderMap| serve(&name, &request).await))
}

async fn serve(name: &str, request: &HeaderMap) -> Response {
    let content_type = TYPES.into_iter().find(|(ending, _)| name.ends_with(ending));
    let (Some(file), Some((_, content_type))) = (Static::get(name), content_type) else {
        return problem::no_route().await.into_response();
    };
    let etag = format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(file.metadata.sha256_hash()));
    // The ETag is matched as a substring, because a compressing proxy adds `W/` and a client may list several tags.
    let known = request.get(header::IF_NONE_MATCH).and_then(|known| known.to_str().ok());
    let headers: [(HeaderName, &str); 7] = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // An app on any origin may import the library.
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, &etag),
    ];
    match file.data {
        _ if known.is_some_and(|known| known.contains(&etag)) => {
            (StatusCode::NOT_MODIFIED, headers).into_response()
        }
        data => (headers, Bytes::from_owner(data)).into_response(),
    }
}
