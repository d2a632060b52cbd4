//! An entry of the action log.

use sea_orm::entity::prelude::*;

use crate::model::{ActionKind, ConversationId, Timestamp, UserId};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "actions")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = true)]
    pub action_key: i64,
    pub created_at: Timestamp,
    pub key_name: String,
    pub kind: ActionKind,
    pub user_id: Option<UserId>,
    pub conversation_id: Option<ConversationId>,
    pub route: Option<String>,
    pub trace_id: String,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
