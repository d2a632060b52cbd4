//! A message that has a time to live, and whose content has not been deleted yet.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, Seq, Timestamp};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "expiries")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub expires_at: Timestamp,
    #[sea_orm(primary_key, auto_increment = false)]
    pub seq: Seq,
    pub announced: bool,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
