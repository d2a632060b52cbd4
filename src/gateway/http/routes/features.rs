//! The handler that tells clients which features and limits this server has.

use std::sync::Arc;

use axum::{Json, extract::State};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    config::{Registration, Settings},
    model::Provider,
    notifications::Providers,
};

/// A field that is named like a setting under `limits` has its value.
#[derive(Serialize, ToSchema)]
pub struct Features {
    /// Whether `/v1/auth` is on.
    accounts: bool,
    /// Whether anyone may register.
    registration: bool,
    demo: bool,
    search: bool,
    /// The `users_may` settings that are on.
    users_may: Vec<&'static str>,
    text_bytes: usize,
    stream_bytes: usize,
    stream_idle_seconds: f64,
    file_bytes: usize,
    /// The most files in one message.
    attachments: usize,
    metadata_bytes: usize,
    metadata_levels: usize,
    name_bytes: usize,
    description_bytes: usize,
    reason_bytes: usize,
    url_bytes: usize,
    body_bytes: usize,
    mentions: usize,
    message_emoji: usize,
    pins: usize,
    group_members: usize,
    typing_members: u32,
    /// How long messages are kept, or 0 if for ever.
    message_seconds: u32,
    /// How long an author may recall a message, or 0 if for ever.
    recall_seconds: u32,
    /// The providers for which a device may register a push token.
    push_providers: Vec<Provider>,
    /// The `applicationServerKey` for a browser's subscription, in base64url. Absent unless Web Push is set up.
    #[serde(skip_serializing_if = "Option::is_none")]
    web_push_key: Option<String>,
}

/// What this server offers, so that a client shows only what will work.
#[utoipa::path(get, path = "/v1/features", security(()), responses((status = 200, body = Features)))]
pub async fn get_features(
    State(settings): State<Arc<Settings>>,
    State(providers): State<Arc<Providers>>,
) -> Json<Features> {
    let Settings { users_may: may, limits, .. } = &*settings;
    let users_may = [
        ("create", may.create),
        ("add_members", may.add_members),
        ("leave", may.leave),
        ("edit", may.edit),
        ("recall", may.recall),
        ("edit_profile", may.edit_profile),
        ("search_users", may.search_users),
        ("react", may.react),
        ("signal", may.signal),
        ("message_strangers", may.message_strangers),
    ];
    Json(Features {
        accounts: settings.accounts.enabled,
        registration: settings.accounts.enabled && settings.accounts.registration == Registration::Open,
        demo: settings.demo,
        search: settings.search.enabled,
        users_may: users_may.into_iter().filter_map(|(name, on)| on.then_some(name)).collect(),
        text_bytes: limits.text_bytes.get(),
        stream_bytes: limits.stream_bytes.get(),
        stream_idle_seconds: limits.stream_idle_seconds.get().as_secs_f64(),
        file_bytes: limits.file_bytes.get(),
        attachments: limits.attachments.get(),
        metadata_bytes: limits.metadata_bytes.get(),
        metadata_levels: limits.metadata_levels.get(),
        name_bytes: limits.name_bytes.get(),
        description_bytes: limits.description_bytes.get(),
        reason_bytes: limits.reason_bytes.get(),
        url_bytes: limits.url_bytes.get(),
        body_bytes: limits.body_bytes.get(),
        mentions: limits.mentions.get(),
        message_emoji: limits.message_emoji.get(),
        pins: limits.pins.get(),
        group_members: limits.group_members.get(),
        typing_members: limits.typing_members,
        message_seconds: settings.retention.message_seconds,
        recall_seconds: limits.recall_seconds,
        push_providers: providers.senders().map(|sender| sender.provider).collect(),
        web_push_key: providers.web_push_key().map(str::to_owned),
    })
}
