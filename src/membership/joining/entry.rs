//! What a user who is not a member may know of a conversation that they could join.

use sea_orm::FromQueryResult;
use serde::Serialize;
use utoipa::ToSchema;

use crate::model::{ConversationId, ConversationKey, Kind};

/// The columns of a [`DirectoryEntry`], from `conversations c`. The parameter is the caller's key.
pub const ENTRY: &str = "c.conversation_key, c.conversation_id AS id, c.kind, c.name, c.description, c.avatar_url, c.member_count, \
    EXISTS (SELECT 1 FROM members own WHERE own.conversation_key = c.conversation_key AND own.user_key = ?) AS is_member";

/// A conversation as it shows itself to those who could join it.
#[derive(Serialize, ToSchema, FromQueryResult)]
pub struct DirectoryEntry {
    #[serde(skip)]
    pub(super) conversation_key: ConversationKey,
    pub(super) id: ConversationId,
    kind: Kind,
    pub(super) name: Option<String>,
    pub(super) description: Option<String>,
    avatar_url: Option<String>,
    pub(super) member_count: i64,
    /// Whether the caller is in it.
    pub(super) is_member: bool,
}
