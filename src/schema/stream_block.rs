//! A part of an open stream's text.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, Seq};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "stream_blocks")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub seq: Seq,
    #[sea_orm(primary_key, auto_increment = false)]
    pub first_byte: i64,
    pub text: String,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
