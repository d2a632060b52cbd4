//! A conversation's counters. Every write to the conversation locks this row first.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, MemberVersion, Seq};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "conversation_heads")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    pub last_seq: Seq,
    pub last_message_seq: Seq,
    pub active_at: i64,
    pub member_version: MemberVersion,
    pub senders: Vec<u8>,
    pub message_ttl_seconds: Option<i64>,
    pub has_expired: bool,
    pub slow_mode_seconds: i64,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
