//! A user who is kept out of a conversation.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, Timestamp, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "bans")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub user_key: UserKey,
    pub banned_until: Option<Timestamp>,
    pub banned_by: UserKey,
    pub created_at: Timestamp,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
