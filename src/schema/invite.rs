//! A code that lets its holder join a conversation.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, InviteCode, Timestamp, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "invites")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub code: InviteCode,
    pub conversation_key: ConversationKey,
    pub user_key: UserKey,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub max_uses: Option<i64>,
    pub uses: i64,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
