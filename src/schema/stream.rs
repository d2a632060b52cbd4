//! A streamed message that is open.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, Seq, Timestamp, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "streams")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub seq: Seq,
    pub author_key: UserKey,
    pub by_system: bool,
    pub opened_at: Timestamp,
    pub appended_at: Timestamp,
    pub length: i64,
    pub tail: String,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
