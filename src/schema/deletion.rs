//! A conversation whose oldest messages have expired or been purged, and have not all been deleted yet.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, Seq, Timestamp};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "deletions")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    pub after_seq: Seq,
    pub through_seq: Seq,
    pub is_purge: bool,
    pub created_at: Timestamp,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
