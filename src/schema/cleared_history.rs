//! How far a user has cleared a conversation. It outlives the member's row, for a user who joins again.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, Seq, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "cleared_histories")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub user_key: UserKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    pub cleared_seq: Seq,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
