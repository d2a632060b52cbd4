//! When a member last sent under slow mode.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, Timestamp, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "slow_sends")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub user_key: UserKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    pub sent_at: Timestamp,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
