//! What the hook is sent, and what it may answer.

use serde::{Deserialize, Serialize};

use crate::model::{ConversationId, Kind, Metadata, Patch, RawMetadata, Tenant, User, UserId};

#[derive(Clone, Copy, Serialize)]
pub enum CheckedAction {
    #[serde(rename = "message.create")]
    CreateMessage,
    #[serde(rename = "message.edit")]
    EditMessage,
    #[serde(rename = "message.append")]
    AppendToMessage,
    #[serde(rename = "reaction.add")]
    AddReaction,
    #[serde(rename = "signal.send")]
    SendSignal,
    #[serde(rename = "conversation.write")]
    WriteConversation,
    #[serde(rename = "profile.update")]
    UpdateProfile,
    #[serde(rename = "report.create")]
    CreateReport,
}

/// A write to ask the hook about.
#[derive(Serialize)]
pub struct Check<'a, T> {
    pub(super) action: CheckedAction,
    user: &'a UserId,
    #[serde(skip)]
    is_registering: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    conversation: Option<&'a CheckedConversation>,
    data: T,
}

#[derive(Serialize)]
pub struct CheckedConversation {
    pub id: ConversationId,
    pub kind: Kind,
    pub metadata: Metadata,
    #[serde(skip_serializing_if = "Tenant::is_none")]
    pub tenant: Tenant,
}

impl<'a, T> Check<'a, T> {
    pub fn new(
        action: CheckedAction,
        user: &'a User,
        conversation: &'a CheckedConversation,
        data: T,
    ) -> Self {
        Self { action, user: &user.id, is_registering: false, conversation: Some(conversation), data }
    }

    /// The user need not exist yet.
    pub fn of_profile(user: &'a UserId, data: T) -> Self {
        Self { action: CheckedAction::UpdateProfile, user, is_registering: false, conversation: None, data }
    }

    pub fn of_registration(user: &'a UserId, data: T) -> Self {
        Self { is_registering: true, ..Self::of_profile(user, data) }
    }

    /// Whose limits and breaker the call counts against. Each registration has a new id, so they all share `None`.
    pub(super) fn caller(&self) -> Option<&'a UserId> {
        (!self.is_registering).then_some(self.user)
    }
}

/// The fields that the hook wants stored in place of the user's. `null` clears one.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Replacement {
    pub text: Patch<String>,
    pub name: Patch<String>,
    pub description: Patch<String>,
    pub avatar_url: Patch<String>,
    pub reason: Patch<String>,
    pub metadata: Patch<RawMetadata>,
    pub data: Patch<RawMetadata>,
}

impl Replacement {
    /// The names of the fields that it replaces.
    pub(super) fn fields(&self) -> impl Iterator<Item = &'static str> {
        let kept = [
            ("text", self.text.is_keep()),
            ("name", self.name.is_keep()),
            ("description", self.description.is_keep()),
            ("reason", self.reason.is_keep()),
            ("avatar_url", self.avatar_url.is_keep()),
            ("metadata", self.metadata.is_keep()),
            ("data", self.data.is_keep()),
        ];
        kept.into_iter().filter(|(_, is_kept)| !is_kept).map(|(field, _)| field)
    }
}

impl CheckedAction {
    pub const ALL: [Self; 8] = [
        Self::CreateMessage,
        Self::EditMessage,
        Self::AppendToMessage,
        Self::AddReaction,
        Self::SendSignal,
        Self::WriteConversation,
        Self::UpdateProfile,
        Self::CreateReport,
    ];

    pub(super) fn replaceable_fields(self) -> &'static [&'static str] {
        match self {
            Self::CreateMessage | Self::EditMessage => &["text", "metadata"],
            // Other text in an append would shift the offsets that its author counts on.
            Self::AppendToMessage | Self::AddReaction => &[],
            Self::SendSignal => &["data"],
            Self::WriteConversation => &["name", "description", "avatar_url", "metadata"],
            Self::CreateReport => &["reason"],
            Self::UpdateProfile => &["name", "avatar_url", "metadata"],
        }
    }
}
