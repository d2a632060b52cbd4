//! Conversations and their members, as they appear in events.

use sea_orm::FromQueryResult;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    column::stored_enum,
    ids::{ConversationId, Tenant, UserId},
    metadata::Metadata,
    time::Timestamp,
};

/// A conversation as events carry it: the same for every reader.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema, FromQueryResult)]
pub struct Conversation {
    pub id: ConversationId,
    pub kind: Kind,
    pub name: Option<String>,
    pub description: Option<String>,
    pub avatar_url: Option<String>,
    pub metadata: Metadata,
    /// Absent from the events that version 0.1 wrote, as is `slow_mode_seconds`.
    #[schema(required = false)]
    pub join: JoinRule,
    pub history: History,
    pub posting: Posting,
    /// Messages that are sent while it is set expire after this long.
    pub message_ttl_seconds: Option<i64>,
    /// How long a member who is no admin must wait between messages.
    #[schema(required = false)]
    pub slow_mode_seconds: i64,
    pub tenant: Tenant,
    pub member_count: i64,
    pub created_at: Timestamp,
}

/// A member as events carry them.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = Standing)]
pub struct Member {
    pub user: UserId,
    pub role: Role,
    pub silenced_until: Option<Timestamp>,
}

stored_enum! {
    pub enum Kind {
        Direct = 1,
        Group = 2,
        /// Of any size. Its events go into no timelines.
        Channel = 3,
    }
}

stored_enum! {
    /// Whether users can find the conversation in the directory, and join it by themselves.
    #[derive(Default)]
    pub enum JoinRule {
        #[default]
        Invite = 1,
        Open = 2,
    }
}

stored_enum! {
    /// How far back someone who joins can read.
    #[derive(Default)]
    pub enum History {
        #[default]
        All = 1,
        SinceJoined = 2,
    }
}

stored_enum! {
    /// Who may send.
    #[derive(Default)]
    pub enum Posting {
        #[default]
        Members = 1,
        Admins = 2,
        Nobody = 3,
    }
}

stored_enum! {
    /// Each role may do all that the one before it may.
    #[derive(PartialOrd, Ord)]
    pub enum Role {
        Member = 1,
        Admin = 2,
        Owner = 3,
    }
}
