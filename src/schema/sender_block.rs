//! A block of the sender index: the senders of 64 consecutive events. Unread counts read it instead of the events.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, Seq};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "sender_blocks")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub after_seq: Seq,
    pub senders: Vec<u8>,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
