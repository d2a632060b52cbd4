//! An upload.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, FileId, FileState, Seq, Timestamp, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "files")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub file_id: FileId,
    pub conversation_key: ConversationKey,
    pub uploader_key: UserKey,
    pub state: FileState,
    pub message_seq: Option<Seq>,
    pub name: String,
    pub content_type: String,
    pub size: i64,
    pub created_at: Timestamp,
    pub collect_at: Option<Timestamp>,
    pub width: Option<i64>,
    pub height: Option<i64>,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
