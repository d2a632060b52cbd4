//! What creating and updating a conversation share: the checks on its fields, and their columns.

use sea_orm::Set;
use serde::Serialize;

use crate::{
    before_write::{BeforeWrite, Check, CheckedAction, CheckedConversation, Replacement},
    cluster::{COMMUNITIES, FeatureGate, TENANTS_AND_RETENTION},
    config::{Limits, Settings},
    membership::rules::check_setting,
    model::{
        Caller, Conversation, Error, JoinRule, Kind, Metadata, Patch, RawMetadata, Result, User, check_size,
    },
    schema::conversation,
};

const TTL_SECONDS_MAX: i64 = 10 * 365 * 24 * 3600;
const SLOW_MODE_SECONDS_MAX: i64 = 6 * 3600;

/// The fields in which users write text of their own, within the limits.
#[derive(Clone, Serialize)]
pub struct UserText {
    #[serde(skip_serializing_if = "Patch::is_keep")]
    name: Patch<String>,
    #[serde(skip_serializing_if = "Patch::is_keep")]
    description: Patch<String>,
    #[serde(skip_serializing_if = "Patch::is_keep")]
    avatar_url: Patch<String>,
    #[serde(skip_serializing_if = "Patch::is_keep")]
    metadata: Patch<Metadata>,
}

impl UserText {
    pub fn new(
        [name, description, avatar_url]: [Patch<String>; 3],
        metadata: Patch<RawMetadata>,
        limits: &Limits,
    ) -> Result<Self> {
        let sizes = [
            ("name", &name, limits.name_bytes),
            ("description", &description, limits.description_bytes),
            ("avatar_url", &avatar_url, limits.url_bytes),
        ];
        for (field, text, limit) in sizes {
            check_size(field, text.value().map_or(0, String::len), limit.get())?;
        }
        Ok(Self { name, description, avatar_url, metadata: metadata.try_map(|raw| raw.check(limits))? })
    }

    pub fn is_kept(&self) -> bool {
        self.name.is_keep()
            && self.description.is_keep()
            && self.avatar_url.is_keep()
            && self.metadata.is_keep()
    }

    pub fn apply(self, before: Conversation) -> Conversation {
        Conversation {
            name: self.name.apply(before.name),
            description: self.description.apply(before.description),
            avatar_url: self.avatar_url.apply(before.avatar_url),
            metadata: self.metadata.apply(Some(before.metadata)).unwrap_or_default(),
            ..before
        }
    }

    /// Asks the before-write hook, and returns what is to be stored.
    pub async fn screen(
        self,
        hook: &BeforeWrite,
        user: &User,
        conversation: &CheckedConversation,
        limits: &Limits,
    ) -> Result<Self> {
        let check = Check::new(CheckedAction::WriteConversation, user, conversation, &self);
        let replace = |Replacement { name, description, avatar_url, metadata, .. }| {
            Self::new([name, description, avatar_url], metadata, limits)
        };
        Ok(match hook.check(check, replace).await? {
            Some(Self { name, description, avatar_url, metadata }) => Self {
                name: name.over(self.name),
                description: description.over(self.description),
                avatar_url: avatar_url.over(self.avatar_url),
                metadata: metadata.over(self.metadata),
            },
            None => self,
        })
    }
}

/// A time to live takes messages back as a recall does, so it needs the same setting.
pub fn check_ttl(
    caller: &Caller,
    seconds: Option<i64>,
    settings: &Settings,
    features: &FeatureGate,
) -> Result<()> {
    if seconds.is_some_and(|seconds| !(1..=TTL_SECONDS_MAX).contains(&seconds)) {
        return Err(Error::invalid(format!(
            "message_ttl_seconds: must be from 1 to {TTL_SECONDS_MAX}, or null to keep messages"
        )));
    }
    check_setting(
        caller,
        settings.users_may.recall,
        "this app does not let users change how long messages are kept",
    )?;
    features.require(TENANTS_AND_RETENTION, "`message_ttl_seconds`")
}

/// Checks the fields that serve communities. `was_open` is whether anyone could join before this change.
pub fn check_community_fields(
    caller: &Caller,
    conversation: &Conversation,
    was_open: bool,
    settings: &Settings,
    features: &FeatureGate,
) -> Result<()> {
    let Conversation { kind, description, avatar_url, join, slow_mode_seconds, .. } = conversation;
    if !(0..=SLOW_MODE_SECONDS_MAX).contains(slow_mode_seconds) {
        return Err(Error::invalid(format!("slow_mode_seconds: must be from 0 to {SLOW_MODE_SECONDS_MAX}")));
    }
    let is_open = *join == JoinRule::Open;
    let is_presented = is_open || description.is_some() || avatar_url.is_some();
    if is_presented && *kind == Kind::Direct {
        return Err(Error::invalid(
            "a direct conversation cannot be open, or have a `description` or an `avatar_url`",
        ));
    }
    if is_open && !was_open {
        check_setting(
            caller,
            settings.users_may.add_members,
            "this app does not let users open a conversation to all",
        )?;
    }
    if is_presented || *slow_mode_seconds > 0 {
        features.require(COMMUNITIES, "`join`, `description`, `avatar_url` or `slow_mode_seconds`")?;
    }
    Ok(())
}

/// The columns of the conversation's row that an update can change.
pub fn editable_columns(conversation: &Conversation) -> conversation::ActiveModel {
    conversation::ActiveModel {
        name: Set(conversation.name.clone()),
        description: Set(conversation.description.clone()),
        avatar_url: Set(conversation.avatar_url.clone()),
        metadata: Set(conversation.metadata.clone()),
        join_rule: Set(conversation.join),
        history: Set(conversation.history),
        posting: Set(conversation.posting),
        ..Default::default()
    }
}
