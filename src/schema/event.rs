//! An event in a conversation's log. A message is the row of the event that created it.

use sea_orm::entity::prelude::*;

use crate::model::{
    ClientId, CommitId, ConversationKey, EventType, Metadata, Seq, StreamState, Timestamp, UserKey,
};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "events")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub seq: Seq,
    #[sea_orm(column_name = "type")]
    pub kind: EventType,
    pub actor_key: UserKey,
    pub commit_id: CommitId,
    pub created_at: Timestamp,
    pub message_seq: Option<Seq>,
    pub removed_key: Option<UserKey>,
    pub client_id: Option<ClientId>,
    pub request_hash: Option<Vec<u8>>,
    pub updated_seq: Option<Seq>,
    pub reply_to: Option<Seq>,
    pub thread: Option<Seq>,
    pub reply_count: Option<i64>,
    pub edited_at: Option<Timestamp>,
    pub recalled_at: Option<Timestamp>,
    pub pinned: Option<bool>,
    pub recipients: Vec<u8>,
    pub data: Option<String>,
    pub text: Option<String>,
    pub metadata: Option<Metadata>,
    pub mentions: Option<String>,
    pub attachments: Option<String>,
    pub reactions: Option<String>,
    pub expires_at: Option<Timestamp>,
    pub silent: Option<bool>,
    pub forwarded_from: Option<String>,
    pub stream_state: Option<StreamState>,
    pub stream_end: Option<Seq>,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
