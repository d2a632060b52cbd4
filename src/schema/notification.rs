//! What became of one message's notifications at one provider.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, Provider, Seq, Timestamp};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "notifications")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub seq: Seq,
    #[sea_orm(primary_key, auto_increment = false)]
    pub provider: Provider,
    pub created_at: Timestamp,
    pub outcomes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
