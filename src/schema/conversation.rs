//! A conversation. A dissolved one keeps its row, so that its id is never given out again.

use sea_orm::entity::prelude::*;

use crate::model::{
    ClientId, ConversationId, ConversationKey, History, JoinRule, Kind, Metadata, Posting, Seq, Tenant,
    Timestamp, UserKey,
};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "conversations")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = true)]
    pub conversation_key: ConversationKey,
    pub conversation_id: ConversationId,
    pub kind: Kind,
    pub history: History,
    pub posting: Posting,
    pub member_count: i64,
    pub pair_low: Option<UserKey>,
    pub pair_high: Option<UserKey>,
    pub creator_key: UserKey,
    pub client_id: Option<ClientId>,
    pub created_at: Timestamp,
    pub channel_since: Option<Seq>,
    pub dissolved_at: Option<Timestamp>,
    pub name: Option<String>,
    pub metadata: Metadata,
    pub pruned_seq: Seq,
    pub tenant: Tenant,
    pub expired_seq: Seq,
    pub purged_at: Option<Timestamp>,
    pub imported_seq: Seq,
    pub join_rule: JoinRule,
    pub description: Option<String>,
    pub avatar_url: Option<String>,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
