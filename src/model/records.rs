//! The records of an export, which `docs/migrating.md` describes. The importer also reads other products' formats into
//! these, so their ids are plain text that has not been checked.

use std::{collections::BTreeMap, ops::Not};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    conversation::{History, JoinRule, Kind, Posting, Role},
    metadata::Metadata,
    page::Cursor,
    stream::StreamState,
    time::Timestamp,
};

/// The version of the format. It rises only if an older importer would misread a record.
pub const EXPORT_FORMAT: u32 = 1;

/// A part of an installation. A conversation comes no later than its members and its messages, which are in order.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct ExportPage {
    pub users: Vec<UserRecord>,
    pub blocks: Vec<BlockRecord>,
    pub contacts: Vec<ContactRecord>,
    pub conversations: Vec<ConversationRecord>,
    pub members: Vec<MemberRecord>,
    pub bans: Vec<BanRecord>,
    pub messages: Vec<MessageRecord>,
    #[schema(required)]
    pub next: Option<Cursor>,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UserRecord {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub avatar_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub banned_until: Option<Timestamp>,
    /// Of their built-in account, whose password is not exported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BlockRecord {
    pub user: String,
    pub blocked: String,
}

/// `user` has asked `contact`, or has accepted. So an accepted contact has a record in each direction.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ContactRecord {
    pub user: String,
    pub contact: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BanRecord {
    pub conversation_id: String,
    pub user: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConversationRecord {
    pub id: String,
    pub kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub avatar_url: Option<String>,
    #[serde(default)]
    pub join: JoinRule,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slow_mode_seconds: Option<i64>,
    #[serde(default)]
    pub history: History,
    #[serde(default)]
    pub posting: Posting,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_ttl_seconds: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub dissolved: bool,
}

impl ConversationRecord {
    pub fn new(id: String, kind: Kind) -> Self {
        Self {
            id,
            kind,
            name: None,
            metadata: None,
            description: None,
            avatar_url: None,
            join: JoinRule::default(),
            slow_mode_seconds: None,
            history: History::default(),
            posting: Posting::default(),
            message_ttl_seconds: None,
            tenant: None,
            created_at: None,
            dissolved: false,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MemberRecord {
    pub conversation_id: String,
    pub user: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silenced_until: Option<Timestamp>,
    /// The `id` of the last message that they joined too late to see.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_after: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MessageRecord {
    pub conversation_id: String,
    /// Unique in its conversation, and the same in every export.
    pub id: String,
    /// Absent for a system message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sender: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// How a streamed message ended. One that was still open counts as `interrupted`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<StreamState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Metadata>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mentions: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileRecord>,
    /// When a forwarded message was first written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forwarded_at: Option<Timestamp>,
    /// Who first wrote it. Absent if the system did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forwarded_sender: Option<String>,
    /// The `id` of its thread's root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// The `id` of the message that it quotes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
    /// The users who reacted with each emoji.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reactions: BTreeMap<String, Vec<String>>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub pinned: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edited_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recalled_at: Option<Timestamp>,
    /// The end of its own time to live.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FileRecord {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    /// Where the file is in the archive, from the folder of the record's own file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// From the server, where to download it. In an archive, a link that stands for a file that has no `path`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}
