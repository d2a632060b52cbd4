//! Where an imported message is, by a hash of its source's id.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, Seq};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "imported_messages")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub source_hash: Vec<u8>,
    pub seq: Seq,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
