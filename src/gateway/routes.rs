//! The table of routes. Each handler has its path and its documentation on top.

mod accounts;
mod admin;
mod amendments;
mod conversations;
mod features;
mod files;
mod health;
mod members;
mod messages;
mod own;
mod reading;
mod signals;
mod users;

use axum::{
    http::StatusCode,
    middleware::{from_fn, from_fn_with_state},
};
use serde::Deserialize;
use tower::ServiceBuilder;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    Shared,
    admission::{identify, limit_rate, mark_as_client_read, take_turns},
    reads::Queue,
    socket,
};
use crate::model::{Cursor, Limit};

/// Everything under `/v1`.
pub(super) fn api(gateway: &Shared) -> OpenApiRouter<Shared> {
    let in_turns = |queue| from_fn_with_state((gateway.clone(), queue), take_turns);
    let search =
        OpenApiRouter::new().routes(routes!(messages::search)).route_layer(in_turns(Queue::Searches));
    let sync = OpenApiRouter::new().routes(routes!(messages::sync)).route_layer(from_fn(mark_as_client_read));
    let others = for_callers().route_layer(in_turns(Queue::Plain));
    identified(gateway, others.merge(search).merge(sync)).merge(for_anyone())
}

fn identified(gateway: &Shared, routes: OpenApiRouter<Shared>) -> OpenApiRouter<Shared> {
    let layers = ServiceBuilder::new()
        .layer(from_fn_with_state(gateway.clone(), identify))
        .layer(from_fn_with_state(gateway.clone(), limit_rate));
    routes.route_layer(layers)
}

/// These need no bearer token.
fn for_anyone() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(features::get_features))
        .routes(routes!(accounts::register))
        .routes(routes!(accounts::log_in))
        .routes(routes!(accounts::refresh))
        .routes(routes!(accounts::log_out))
        .routes(routes!(files::download_file))
        .routes(routes!(socket::open_socket))
}

fn for_callers() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(users::get_me))
        .routes(routes!(users::list_users))
        .routes(routes!(users::get_user, users::put_user, users::erase_user))
        .routes(routes!(users::issue_token))
        .routes(routes!(users::revoke_tokens))
        .routes(routes!(users::export_user))
        .routes(routes!(conversations::create_conversation, conversations::list_conversations))
        .routes(routes!(
            conversations::get_conversation,
            conversations::update_conversation,
            conversations::dissolve_conversation
        ))
        .routes(routes!(members::list_members, members::add_members))
        .routes(routes!(members::update_member, members::remove_member))
        .routes(routes!(messages::send_message, messages::list_messages))
        .routes(routes!(messages::get_message, amendments::edit_message, amendments::recall_message))
        .routes(routes!(amendments::list_reactions))
        .routes(routes!(amendments::add_reaction, amendments::remove_reaction))
        .routes(routes!(amendments::list_pins))
        .routes(routes!(amendments::pin_message, amendments::unpin_message))
        .routes(routes!(reading::get_unread))
        .routes(routes!(reading::mark_read))
        .routes(routes!(reading::list_receipts))
        .routes(routes!(reading::update_settings))
        .routes(routes!(reading::hide_messages))
        .routes(routes!(reading::clear_history))
        .routes(routes!(own::list_own_devices))
        .routes(routes!(own::remove_device))
        .routes(routes!(own::list_blocks))
        .routes(routes!(own::block_user, own::unblock_user))
        .routes(routes!(messages::list_events))
        .routes(routes!(files::upload_file))
        .routes(routes!(files::get_file))
        .routes(routes!(signals::send_signal))
        .routes(routes!(signals::get_presence))
}

pub(super) fn health() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(health::healthz)).routes(routes!(health::readyz))
}

pub(super) fn admin(gateway: &Shared) -> OpenApiRouter<Shared> {
    let routes = OpenApiRouter::new()
        .routes(routes!(admin::get_status))
        .routes(routes!(admin::list_jobs))
        .routes(routes!(admin::replay_jobs))
        .routes(routes!(admin::discard_jobs))
        .routes(routes!(admin::find_messages))
        .routes(routes!(admin::trace_message))
        .routes(routes!(admin::reindex))
        .routes(routes!(admin::audit))
        .routes(routes!(admin::get_diagnostics))
        .routes(routes!(admin::list_devices));
    match gateway.settings.admin_listen {
        // These routes are then served there and nowhere else.
        Some(_) => identified(gateway, routes).routes(routes!(admin::get_metrics)),
        None => identified(gateway, routes.routes(routes!(admin::get_metrics))),
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Paging {
    cursor: Option<Cursor>,
    #[serde(default)]
    limit: Limit,
}

/// For a write that is safe to repeat: 201 the first time, then 200.
fn created_or_ok(created: bool) -> StatusCode {
    if created { StatusCode::CREATED } else { StatusCode::OK }
}

fn no_content<T>(_: T) -> StatusCode {
    StatusCode::NO_CONTENT
}
