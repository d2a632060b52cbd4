//! A message's search terms.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, Seq, Timestamp, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "search_documents")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub seq: Seq,
    pub version: Seq,
    pub sender_key: UserKey,
    pub created_at: Timestamp,
    pub terms: String,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
