//! The OpenAPI document. Most of it is generated from the handlers and the types that they use. The submodules add what
//! has no type of its own in the server: each event's data, and the requests that Tidings sends to an app's backend.

mod callbacks;
mod events;
mod schema;

use axum::{
    Router,
    body::Bytes,
    http::{StatusCode, header},
    routing::get,
};
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use self::schema::{Schemas, named};
use super::state::RouterState;
use crate::{
    gateway::problem::Problem,
    model::{Limit, Member, UserSeq},
    outbox::JobFilter,
};

#[derive(OpenApi)]
#[openapi(
    info(title = "Tidings", description = "A chat backend. The frames of `/v1/ws` are in docs/protocol.md."),
    // utoipa does not collect types that appear only in parameters, errors or the submodules.
    components(schemas(Problem, Limit, UserSeq, JobFilter, Member)),
    security(("bearer" = []))
)]
struct Document;

/// Serves `/openapi.json` for these routes.
pub fn route(routes: OpenApiRouter<RouterState>) -> Router<RouterState> {
    let json = Bytes::from(document(routes).to_string());
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*")];
    Router::new().route("/openapi.json", get((headers, json)))
}

fn document(routes: OpenApiRouter<RouterState>) -> Value {
    let mut document = json!(OpenApiRouter::with_openapi(Document::openapi()).merge(routes).into_openapi());
    for operation in values_of(&mut document["paths"]).flat_map(values_of) {
        complete_responses(&mut operation["responses"]);
    }
    document["webhooks"] = callbacks::operations();
    document["components"]["securitySchemes"]["bearer"] = json!({
        "type": "http",
        "scheme": "bearer",
        "description": "A user's JWT, or an API key. With a key, the header `Tidings-User` runs the request as the user \
                        whose percent-encoded id it has",
    });
    let schemas = document["components"]["schemas"].as_object_mut().expect("the routes have schemas");
    name_page_items(schemas);
    events::describe(schemas);
    callbacks::describe(schemas);
    document
}

fn values_of(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    object.as_object_mut().into_iter().flat_map(|fields| fields.values_mut())
}

/// Adds the error response, and the description that OpenAPI requires where a handler has nothing to add to the status.
fn complete_responses(responses: &mut Value) {
    for (status, response) in responses.as_object_mut().into_iter().flatten() {
        if response.get("description").is_none() {
            let status = status.parse::<StatusCode>().expect("handlers give numeric statuses");
            response["description"] = json!(status.canonical_reason());
        }
    }
    responses["default"] = json!({"description": "An error", "content": {"application/problem+json": {"schema": named("Problem")}}});
}

/// utoipa copies `T` into `Page_T`, from which a generator would make a second type with the same fields.
fn name_page_items(schemas: &mut Schemas) {
    for (name, schema) in schemas {
        if let Some((_, item)) = name.split_once("Page_") {
            schema["properties"]["items"]["items"] = named(item);
        }
    }
}
