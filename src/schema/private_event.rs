//! An event that only one user gets.

use sea_orm::entity::prelude::*;

use crate::model::{CommitId, ConversationKey, EventType, Timestamp, UserKey, UserSeq};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "private_events")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub user_key: UserKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub user_seq: UserSeq,
    pub conversation_key: ConversationKey,
    #[sea_orm(column_name = "type")]
    pub kind: EventType,
    pub commit_id: CommitId,
    pub created_at: Timestamp,
    pub data: String,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
