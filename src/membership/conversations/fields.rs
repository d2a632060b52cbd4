//! The checks on a conversation's fields that creating and updating it share.

use serde::Serialize;

use crate::{
    before_write::{BeforeWrite, Check, CheckedAction, CheckedConversation, Replacement},
    cluster::{FeatureGate, TENANTS_AND_RETENTION},
    config::{Limits, Settings},
    membership::rules::check_setting,
    model::{Caller, Error, Metadata, Patch, RawMetadata, Result, User, check_size},
};

const TTL_SECONDS_MAX: i64 = 10 * 365 * 24 * 3600;

/// The fields in which users write text of their own, within the limits.
#[derive(Clone, Serialize)]
pub struct Description {
    #[serde(skip_serializing_if = "Patch::is_keep")]
    pub name: Patch<String>,
    #[serde(skip_serializing_if = "Patch::is_keep")]
    pub metadata: Patch<Metadata>,
}

impl Description {
    pub fn new(name: Patch<String>, metadata: Patch<RawMetadata>, limits: &Limits) -> Result<Self> {
        check_size("name", name.value().map_or(0, String::len), limits.name_bytes.get())?;
        Ok(Self { name, metadata: metadata.try_map(|raw| raw.check(limits))? })
    }

    pub fn is_kept(&self) -> bool {
        self.name.is_keep() && self.metadata.is_keep()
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
        let replace = |replacement: Replacement| Self::new(replacement.name, replacement.metadata, limits);
        Ok(match hook.check(check, replace).await? {
            Some(Self { name, metadata }) => {
                Self { name: name.over(self.name), metadata: metadata.over(self.metadata) }
            }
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
