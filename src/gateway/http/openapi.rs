//! The OpenAPI document, generated from the handlers and the types that they use.

use axum::{Router, body::Bytes, http::header, routing::get};
use utoipa::{
    OpenApi,
    openapi::{
        Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::router::OpenApiRouter;

use super::state::RouterState;
use crate::{
    gateway::problem::Problem,
    model::{Limit, UserSeq},
    outbox::JobFilter,
};

#[derive(OpenApi)]
#[openapi(
    info(title = "Tidings", description = "A chat backend. The frames of `/v1/ws` are in docs/protocol.md."),
    // utoipa does not collect types that appear only in parameters or errors.
    components(schemas(Problem, Limit, UserSeq, JobFilter)),
    security(("bearer" = []))
)]
struct Document;

/// Serves `/openapi.json` for these routes.
pub fn route(routes: OpenApiRouter<RouterState>) -> Router<RouterState> {
    let mut document = OpenApiRouter::with_openapi(Document::openapi()).merge(routes).into_openapi();
    let mut bearer = Http::new(HttpAuthScheme::Bearer);
    bearer.description = Some("A user's JWT, or an API key. With a key, the header `Tidings-User` runs the request as the user whose \
                               percent-encoded id it has".to_owned());
    document.components.get_or_insert_default().add_security_scheme("bearer", SecurityScheme::Http(bearer));

    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem =
        ResponseBuilder::new().description("An error").content("application/problem+json", problem).build();
    for path in document.paths.paths.values_mut() {
        let operations = [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".to_owned(), problem.clone().into());
        }
    }

    let json = Bytes::from(document.to_json().expect("the document has only string keys"));
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*")];
    Router::new().route("/openapi.json", get((headers, json)))
}
