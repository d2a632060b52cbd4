//! A forwarded copy of a user's message.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, Seq, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "forwards")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub user_key: UserKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub seq: Seq,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
