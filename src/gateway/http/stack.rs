//! Every layer that a request passes through, from the outermost to the innermost.
//!
//! ```text
//! every request     detach_writes ─► traced ─► catch a panic
//! under /v1         CORS
//! with a token      identify ─► limit_rate, or for an append limit_appends
//! a read under /v1  queue_reads, or for a long poll mark_as_client_read
//! ```

use std::time::Duration;

use axum::{
    Extension, Router,
    http::{HeaderValue, Method, header},
    middleware::{from_fn, from_fn_with_state},
    routing::any,
};
use tower::ServiceBuilder;
use tower_http::{
    catch_panic::CatchPanicLayer,
    cors::{AllowHeaders, AllowOrigin, CorsLayer},
};

use super::{
    admission::{detach_writes, limit_appends, limit_rate, mark_as_client_read, queue_reads},
    authentication::{identify, identify_keys},
    openapi, pages, routes,
    state::RouterState,
};
use crate::gateway::{limits::ReadQueue, problem, trace::traced};

/// Returns the router for `listen`, and the one for `admin_listen` if that is set.
pub fn routers(state: &RouterState) -> (Router, Option<Router>) {
    let every_request = ServiceBuilder::new()
        .layer(from_fn_with_state(state.clone(), detach_writes))
        .layer(from_fn(traced))
        .layer(CatchPanicLayer::custom(problem::panicked));
    let with_a_token = ServiceBuilder::new()
        .layer(from_fn_with_state(state.clone(), identify))
        .layer(from_fn_with_state(state.clone(), limit_rate));
    let as_an_append = ServiceBuilder::new()
        .layer(from_fn_with_state(state.clone(), identify))
        .layer(from_fn_with_state(state.clone(), limit_appends));
    let in_turns = |queue| {
        ServiceBuilder::new().layer(Extension(queue)).layer(from_fn_with_state(state.clone(), queue_reads))
    };

    let api = routes::for_callers()
        .route_layer(in_turns(ReadQueue::Plain))
        .merge(routes::searches().route_layer(in_turns(ReadQueue::Searches)))
        .merge(routes::long_polls().route_layer(from_fn(mark_as_client_read)))
        .route_layer(with_a_token.clone())
        .merge(routes::appends().route_layer(as_an_append))
        .merge(routes::registration().route_layer(from_fn_with_state(state.clone(), identify_keys)))
        .merge(routes::for_anyone());
    let settings = &state.0.settings;
    let admin = match settings.admin_listen {
        // The admin routes are served only on `admin_listen`, where `/metrics` needs no key.
        Some(_) => routes::for_operators().route_layer(with_a_token).merge(routes::metrics()),
        None => routes::for_operators().merge(routes::metrics()).route_layer(with_a_token),
    };
    let document = openapi::route(api.clone().merge(routes::health()).merge(admin.clone()));

    // The API's own fallbacks go inside the CORS layer, or preflights and wrong paths would miss its headers.
    let api = Router::from(api)
        .method_not_allowed_fallback(problem::wrong_method)
        .route("/v1/{*unknown}", any(problem::no_route))
        .layer(cors(&settings.cors_origins));
    let chat = if settings.web_chat { pages::chat() } else { Router::new() };
    let common = Router::from(routes::health()).merge(pages::common());
    let public = api.merge(document).merge(chat).merge(common.clone());
    let admin = Router::from(admin).merge(pages::console());

    let finish = |router: Router<RouterState>| {
        router
            .fallback(problem::no_route)
            .method_not_allowed_fallback(problem::wrong_method)
            .layer(every_request.clone())
            .with_state(state.clone())
    };
    match settings.admin_listen {
        None => (finish(public.merge(admin)), None),
        Some(_) => (finish(public), Some(finish(admin.merge(common)))),
    }
}

fn cors(origins: &[String]) -> CorsLayer {
    let allowed = if origins.iter().any(|origin| origin == "*") {
        AllowOrigin::any()
    } else {
        AllowOrigin::list(origins.iter().filter_map(|origin| HeaderValue::from_str(origin).ok()))
    };
    CorsLayer::new()
        .allow_origin(allowed)
        .allow_methods([Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
        // Echo the requested headers, because the `*` wildcard does not cover `Authorization`.
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([
            header::RETRY_AFTER,
            header::CONTENT_RANGE,
            header::CONTENT_DISPOSITION,
            header::ACCEPT_RANGES,
            // Clients hide expired messages by the server's clock.
            header::DATE,
        ])
        .max_age(Duration::from_secs(7200))
}
