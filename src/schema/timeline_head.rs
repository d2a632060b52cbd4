//! The head of a user's timeline, with the latest entries, which do not yet fill a block.

use sea_orm::entity::prelude::*;

use crate::model::{Timestamp, UserKey, UserSeq};

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "timeline_heads")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub user_key: UserKey,
    pub head: UserSeq,
    pub tail: Vec<u8>,
    pub expired: UserSeq,
    pub kept_since: Timestamp,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
