//! The route table, grouped by the middleware that each route needs. A handler's path and OpenAPI description are
//! declared on the handler.

mod accounts;
mod admin;
mod amendments;
mod conversations;
mod features;
mod files;
mod health;
mod imports;
mod joining;
mod members;
mod messages;
mod moderation;
mod notifications;
mod own;
mod reading;
mod shared;
mod signals;
mod streams;
mod users;

use utoipa_axum::{router::OpenApiRouter, routes};

use super::state::RouterState;

/// The routes that need no bearer token.
pub fn for_anyone() -> OpenApiRouter<RouterState> {
    OpenApiRouter::new()
        .routes(routes!(features::get_features))
        .routes(routes!(accounts::log_in))
        .routes(routes!(accounts::refresh))
        .routes(routes!(accounts::log_out))
        .routes(routes!(files::download_file))
        .routes(routes!(crate::gateway::socket::open_socket))
}

/// The route that needs no bearer token, and treats an API key as the system.
pub fn registration() -> OpenApiRouter<RouterState> {
    OpenApiRouter::new().routes(routes!(accounts::register))
}

pub fn for_callers() -> OpenApiRouter<RouterState> {
    OpenApiRouter::new()
        .routes(routes!(users::get_me))
        .routes(routes!(users::list_users))
        .routes(routes!(users::get_user, users::put_user, users::erase_user))
        .routes(routes!(users::issue_token))
        .routes(routes!(users::revoke_tokens))
        .routes(routes!(accounts::change_password))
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
        .routes(routes!(streams::stop_message))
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
        .routes(routes!(notifications::register_push, notifications::unregister_push))
        .routes(routes!(
            notifications::get_notification_preferences,
            notifications::update_notification_preferences
        ))
        .routes(routes!(own::list_blocks))
        .routes(routes!(own::block_user, own::unblock_user))
        .routes(routes!(own::list_contacts))
        .routes(routes!(own::add_contact, own::remove_contact))
        .routes(routes!(joining::list_directory))
        .routes(routes!(joining::join_conversation))
        .routes(routes!(joining::create_invite, joining::list_invites))
        .routes(routes!(joining::withdraw_invite))
        .routes(routes!(joining::preview_invite))
        .routes(routes!(joining::accept_invite))
        .routes(routes!(moderation::report_message))
        .routes(routes!(moderation::list_reports))
        .routes(routes!(moderation::update_report))
        .routes(routes!(moderation::list_bans))
        .routes(routes!(moderation::ban_member, moderation::unban_member))
        .routes(routes!(messages::list_events))
        .routes(routes!(imports::import_messages))
        .routes(routes!(imports::find_imported))
        .routes(routes!(imports::export_installation))
        .routes(routes!(files::upload_file))
        .routes(routes!(files::get_file))
        .routes(routes!(signals::send_signal))
        .routes(routes!(signals::get_presence))
}

/// The route that has a rate limit of its own.
pub fn appends() -> OpenApiRouter<RouterState> {
    OpenApiRouter::new().routes(routes!(streams::append_to_message))
}

pub fn health() -> OpenApiRouter<RouterState> {
    OpenApiRouter::new().routes(routes!(health::healthz)).routes(routes!(health::readyz))
}

pub fn searches() -> OpenApiRouter<RouterState> {
    OpenApiRouter::new().routes(routes!(messages::search))
}

pub fn long_polls() -> OpenApiRouter<RouterState> {
    OpenApiRouter::new().routes(routes!(messages::sync))
}

pub fn metrics() -> OpenApiRouter<RouterState> {
    OpenApiRouter::new().routes(routes!(admin::get_metrics))
}

pub fn for_operators() -> OpenApiRouter<RouterState> {
    OpenApiRouter::new()
        .routes(routes!(admin::get_status))
        .routes(routes!(admin::list_actions))
        .routes(routes!(admin::list_jobs))
        .routes(routes!(admin::replay_jobs))
        .routes(routes!(admin::discard_jobs))
        .routes(routes!(admin::find_messages))
        .routes(routes!(admin::trace_message))
        .routes(routes!(admin::reindex))
        .routes(routes!(admin::audit))
        .routes(routes!(admin::get_diagnostics))
        .routes(routes!(admin::find_users))
        .routes(routes!(notifications::notify_user))
        .routes(routes!(admin::list_devices))
}
