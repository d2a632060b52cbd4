//! An index from the root of a thread to its replies.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, Seq};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "thread_replies")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub thread: Seq,
    #[sea_orm(primary_key, auto_increment = false)]
    pub seq: Seq,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
