//! A purge of a banned user's messages and reactions that has not finished.

use sea_orm::entity::prelude::*;

use crate::model::{ConversationKey, Seq, Timestamp, UserKey};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "member_purges")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub conversation_key: ConversationKey,
    #[sea_orm(primary_key, auto_increment = false)]
    pub user_key: UserKey,
    pub through_seq: Seq,
    pub created_at: Timestamp,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
