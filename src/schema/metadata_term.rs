//! One field of a conversation's metadata, as queries find it.

use sea_orm::entity::prelude::*;

use crate::model::ConversationKey;

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "metadata_terms")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub term: Vec<u8>,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
